import stat

import pytest
import yaml

from orchestrator_bus.local_role import LocalRole


def set_role(install, earlier):
    file = install.data.control_plane / "uds-policy.yaml"
    file.parent.mkdir(parents=True)
    file.write_text(earlier)
    done = install.run("orchestratord", "control-plane", "set-local-role", "read-only")
    assert done.returncode == 0, done.stderr
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    return yaml.safe_load(file.read_text()), done.stderr


def test_setting_the_role_keeps_the_other_keys(install):
    policy, _ = set_role(install, "audit_all_reads: true\nmax_role: admin\nnote: {by: 我}\n")

    assert policy == {"audit_all_reads": True, "max_role": "read_only", "note": {"by": "我"}}


@pytest.mark.parametrize("broken", ["max_role: [broken", "- admin", "audit_all_read: true"])
def test_a_broken_file_is_replaced_and_kept_aside(install, broken):
    policy, warning = set_role(install, broken)

    assert policy == {"max_role": "read_only"}
    assert "uds-policy.invalid" in warning
    assert (install.data.control_plane / "uds-policy.invalid").read_text() == broken


@pytest.mark.parametrize(
    ("content", "policy"),
    [
        (b"max_role: admin", ("admin", False)),
        (b"\xef\xbb\xbfmax_role: read-only\r\naudit_all_reads: false\r\n", ("read_only", False)),
        ("max_role: admin\naudit_all_reads: true".encode("utf-16"), ("admin", True)),
        (b"", ("read_only", True)),
        (b"max_role: root", ("read_only", True)),
        (b"max_role: service", ("read_only", True)),
        (b"max-role: admin", ("read_only", True)),
        (b"max_role: admin\nauditAllReads: true", ("read_only", True)),
        (b"max_role: admin\naudit_all_reads: 'true'", ("read_only", True)),
        (b"max_role: admin # \xe9", ("read_only", True)),
    ],
)
def test_a_file_that_is_not_understood_turns_both_safeguards_on(tmp_path, content, policy):
    local_role = LocalRole(tmp_path)
    local_role.file.write_text("max_role: operator\naudit_all_reads: true")
    assert local_role.get() == ("operator", True)

    local_role.file.write_bytes(content)
    assert local_role.get() == local_role.get() == policy

    local_role.file.unlink()
    assert local_role.get() == ("operator", False)
    local_role.file.symlink_to("missing")
    assert local_role.get() == ("read_only", True)
