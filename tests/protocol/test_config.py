import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskq_protocol.config import AgentConfig, Config, load_config
from taskq_protocol.errors import ConfigError

EXAMPLE = """
[broker]
lost_after = "2m"
admins = ["alice"]

[agent]
cpus = 64
mem = "1.5G"
exclude_gpus = [0]
kill_grace = "00:01:30"
"""


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "config.toml"

    def load(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return load_config(path)

    return load


def test_config_is_optional(tmp_path):
    assert load_config(tmp_path / "config.toml") == Config()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_settings_are_read_with_their_units(load, encoding):
    config = load(EXAMPLE.replace("\n", "\r\n"), encoding)
    assert (config.broker.lost_after, config.broker.admins) == (120, ("alice",))
    assert config.agent == AgentConfig(cpus=64, mem=1536 << 20, exclude_gpus=(0,), kill_grace=90)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[agent]\nkill_grase = '1s'", ["'kill_grase'", "did you mean 'kill_grace'"]),
        ("[broker]\ncpus = 2", ["did you mean 'cpus' in [agent]"]),
        ("cpus = 2", ["outside any section", "[agent]"]),
        ("[agents]\ncpus = 2", ["did you mean [agent]"]),
        ("[agent]\ncpus = 0", ["agent.cpus"]),
        ("[agent]\nkill_grace = 30", ["agent.kill_grace", "give a unit"]),
        ("[agent]\nmem = 'lots'", ["agent.mem", "not a size"]),
        ("[agent]\nprobe_timeout = '0s'", ["probe_timeout", "more than zero"]),
        ('[agent]\nlog_dir = "a\\u0000"', ["log_dir"]),
        ("[agent]\n\ncpus 2", ["line 3"]),
    ],
)
def test_mistake_is_located(load, text, words):
    with pytest.raises(ConfigError, match=r"config\.toml") as refusal:
        load(text)
    assert [word for word in words if word not in str(refusal.value)] == []


def test_unreadable_config_is_an_error_rather_than_the_defaults(tmp_path):
    with pytest.raises(ConfigError, match="cannot read"):
        load_config(tmp_path)


@given(
    st.sampled_from(AgentConfig.__struct_fields__),
    st.sampled_from(["-1", "1e400", "nan", "true", "[]", "[[1]]", "{}", "2020-01-01", "''"])
    | st.text(max_size=8),
)
def test_any_value_is_read_or_refused(load, key, value):
    try:
        config = load(f"[agent]\n{key} = {value}")
    except ConfigError:
        return
    assert config.broker == Config().broker
