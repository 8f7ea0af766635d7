"""Looking after what is stored: retention, vacuum and backup, and a look inside."""
