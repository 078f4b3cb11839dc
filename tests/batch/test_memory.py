import jax
import pytest

from prml_jax.batch import memory

V2 = {"pod/memory.max": "2147483648", "pod/job/memory.max": "max"}
V1 = {"memory/memory.limit_in_bytes": "1073741824"}  # a container sees its group as the root


@pytest.mark.parametrize(
    ("memberships", "files", "limits"),
    [
        ("0::/pod/job", V2, [2**31]),
        ("5:cpu:/docker/a\n4:memory:/docker/a\n0::/", V1, [2**30]),
        ("0::/", {"memory.max": "max"}, []),
        (None, {}, []),
    ],
)
def test_the_limits_of_the_cgroup_and_its_parents_are_found(tmp_path, memberships, files, limits):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(memory.container_limits(tmp_path)) == limits


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="an accelerator has its own memory")
def test_the_host_has_no_more_than_its_container_allows(monkeypatch):
    monkeypatch.setattr(memory, "container_limits", lambda: [2**62, 2**20])
    assert memory.total_bytes.__wrapped__(jax.devices()[0]) == 2**20
