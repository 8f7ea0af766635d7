import json

from support.repository import Repository

# Made-up logins that never expire. Gemini's has a key, since a Google account needs Google.
_TOKEN = "e30.eyJleHAiOjQxMDI0NDQ4MDB9.x"
LOGINS = {
    ".claude/.credentials.json": {
        "claudeAiOauth": {
            "accessToken": "dummy",
            "expiresAt": 4102444800000,
            "scopes": ["user:inference"],
        }
    },
    ".gemini/settings.json": {"security": {"auth": {"selectedType": "gemini-api-key"}}},
    ".codex/auth.json": {
        "tokens": {"id_token": _TOKEN, "access_token": _TOKEN, "refresh_token": "dummy"},
        "last_refresh": "2099-01-01T00:00:00Z",
    },
}


def test_fix_tests_works_with_the_users_own_login(install, agent):
    files = {name: json.dumps(login) for name, login in LOGINS.items()}
    files[".gemini/.env"] = "GEMINI_API_KEY=dummy-key\n"
    # The stand-in reads no zstd.
    files[".codex/config.toml"] = "[features]\nenable_request_compression = false\n"
    Repository(install.home).write(files)
    shop = Repository.create(install.home / "shop", {"Makefile": "test:\n\ttest -e fixed\n"})
    install.ok("init", shop.path, "--template", "fix-tests", "--agent", agent.provider)
    options = f"model: {agent.model_name}\n      env: {json.dumps(agent.endpoint)}"
    manifest = shop.read("orchestrator.yaml").replace("# model: NAME", options)
    shop.write({"orchestrator.yaml": manifest})
    agent.will(agent.shell("touch fixed"), agent.tool("run_tests"))

    task = install.json("run", "-f", "orchestrator.yaml", cwd=shop.path)

    assert shop.git("diff", "--name-only", "HEAD", task["branch"]) == "fixed"
    assert "run_tests: {}\n  exit code 0" in install.ok("task", "logs", task["id"])
