"""Checking data against users' JSON Schemas and CEL rules."""
