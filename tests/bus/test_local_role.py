import stat

import pytest
import yaml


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


@pytest.mark.parametrize("broken", ["max_role: [broken", "- admin"])
def test_a_broken_file_is_replaced_and_kept_aside(install, broken):
    policy, warning = set_role(install, broken)

    assert policy == {"max_role": "read_only"}
    assert "uds-policy.invalid" in warning
    assert (install.data.control_plane / "uds-policy.invalid").read_text() == broken
