import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskq_protocol.errors import ConfigError
from taskq_protocol.host.config import AgentConfig, Config, ProjectConfig, load_config
from taskq_protocol.host.home import Home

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


def test_projects_keep_the_order_of_the_file(load):
    config = load("[projects.z]\nmembers = 'ann, @domain users'\ngpu_hours = '1.5'\n[projects.a]")
    assert list(config.projects) == ["z", "a"]
    assert config.projects["z"] == ProjectConfig(("ann", "@domain users"), gpu_hours=1.5)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[agent]\nkill_grase = '1s'", ["'kill_grase'", "did you mean 'kill_grace'"]),
        ("[broker]\ncpus = 2", ["did you mean 'cpus' in [agent]"]),
        ("cpus = 2", ["outside any section", "[agent]"]),
        ("[agents]\ncpus = 2", ["did you mean [agent]"]),
        ("[agent]\nlogins = false", ["agent.logins", 'write "allowed" or "no-gpus"']),
        ("[agent]\ngpu_names = 'index'", ['write "auto", "numbers" or "uuids"']),
        ("[agent]\ncpus = 0", ["agent.cpus"]),
        ("[projects.a]\nmax_time = '1d'", ["belongs in [broker]"]),
        ("[broker]\nmax_time = 60", ["broker.max_time", '"12h"']),
        ("[broker]\nmax_shell_time = '0s'", ["broker.max_shell_time", '"forever"']),
        (
            "[broker]\ndefault_time = '2d'\nmax_time = '1d'",
            ["default_time is longer than max_time"],
        ),
        ("[agent]\nkill_grace = 30", ["agent.kill_grace", "give a unit"]),
        ("[agent]\nmem = 'lots'", ["agent.mem", "not a size"]),
        ("[agent]\nprobe_timeout = '0s'", ["probe_timeout", "more than zero"]),
        ('[agent]\nlog_dir = "a\\u0000"', ["log_dir"]),
        ("[agent]\n\ncpus 2", ["line 3"]),
        ("[agent]\nkeep_logs = '3M'", ["agent.keep_logs", "3min or 90d"]),
        ("[broker]\nkeep_jobs = '6m'", ["broker.keep_jobs", "6min or 180d"]),
        ("[agent]\nkeep_logs = '0s'", ["agent.keep_logs", "at once or never"]),
        ("[broker]\nlost_after = 0", ["broker.lost_after", "at once or never"]),
        ("[agent]\ncpus = true", ["agent.cpus", "got `bool`"]),
        ("[agent]\nexclude_gpus = true", ["agent.exclude_gpus", "got `bool`"]),
        ("[agent]\nexclude_gpus = '0-3'", ["agent.exclude_gpus"]),
        ("[agent]\nforeign_load_percent = 0.1", ['write 10 or "0.1%"']),
        ("[agent]\naddress = 'gpu1:29500'", ["without a port"]),
        ('[agent]\nlog_dir = "data\\new"', ["backslash"]),
        ('[agent]\nlog_dir = "D:\\logs"', ["line 2", "backslash"]),
        ("[agent]\nmem = 10G", ["line 2", "in quotes"]),
        ("[agent]\nmem = \u201c10G\u201d", ["line 2", "left double quotation mark"]),
        ("[agent]\ncpus \uff1d 2", ["line 2", "fullwidth equals sign"]),
        ("[broker]\nadmins = ['alice bob']", ["no user 'alice bob'"]),
        ("[project.a]\ngpus = 2", ["did you mean [projects]"]),
        ("[projects]\ngpus = 2", ["directly under [projects]", "[projects.NAME]"]),
        ("[[projects.a]]\ngpus = 2", ["directly under [projects]"]),
        ("[projects.a]\ngpu = 2", ["'gpu' in [projects.a]", "did you mean 'gpus'"]),
        ("[projects.a]\ngpus = -1", ["projects.a.gpus"]),
        ("[projects.a]\nweight = 0", ["projects.a.weight"]),
        ("[projects.a]\ngpu_hours = nan", ["projects.a.gpu_hours"]),
        ("[projects.a]\ngpus = 4\nmax_gpus = 2", ["projects.a", "more than max_gpus"]),
        ("[projects.a]\nmembers = ['%lab']", ["projects.a.members", "not a user's name"]),
        ("[projects.'a b']", ["cannot be named 'a b'"]),
        ("[users.ann.lee]\nmax_gpus = 2", ['[users."ann.lee"]']),
        ("[users.'@lab']\nmax_gpus = 2", ["for one user"]),
        ("[broker]\ngpu_hours = 2", ["'gpu_hours' in [projects.NAME]"]),
        ("[broker]\nadmins = ['%wheel']", ["not a user's name"]),
        ('[broker]\nadmins = ["LAB\\bob"]', ["not a user's name"]),
    ],
)
def test_mistake_is_located(load, text, words):
    with pytest.raises(ConfigError, match=r"config\.toml") as refusal:
        load(text)
    assert [word for word in words if word not in str(refusal.value)] == []


@pytest.mark.parametrize(
    ("section", "key", "text", "value"),
    [
        ("broker", "admins", '"alice,bob"', ("alice", "bob")),
        ("broker", "admins", '["alice, bob"]', ("alice", "bob")),
        ("broker", "admins", '["alice\uff0cbob "]', ("alice", "bob")),
        ("broker", "end_idle_after", '"never"', 0),
        ("broker", "keep_jobs", '"forever"', 36500 * 86400),
        ("agent", "keep_logs", '"2w"', 14 * 86400),
        ("agent", "keep_logs", '"3min"', 180),
        ("agent", "exclude_gpus", '"0,1"', (0, 1)),
        ("agent", "exclude_gpus", "3", (3,)),
        ("agent", "cpus", '"8"', 8),
        ("agent", "idle_load_percent", '"2.5"', 2.5),
        ("agent", "idle_load_percent", '"0.5%"', 0.5),
        ("agent", "address", '"fe80::1"', "fe80::1"),
    ],
)
def test_value_whose_meaning_is_plain_is_read(load, section, key, text, value):
    assert getattr(getattr(load(f"[{section}]\n{key} = {text}"), section), key) == value


def test_comment_may_be_in_any_encoding(load):
    assert load("# 配置\n[agent]\ncpus = 2  # 两个", "gbk").agent.cpus == 2


def test_log_dir_takes_variables_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.delenv("SCRATCH", raising=False)
    (tmp_path / "$HOME").mkdir()
    monkeypatch.chdir(tmp_path)
    home = Home.at(tmp_path)
    for written in ("$HOME/x", "${HOME}/x", "~/x", "\uff5e/x"):
        assert str(home.log_folder(written)) == "/home/me/x"
    assert home.log_folder(f"{tmp_path}/$HOME/x") == tmp_path / "$HOME/x"
    for written in ("$SCRATCH/x", "${SCRATCH:-/tmp}/x", "/x/$(hostname)", "~no-such-user/x"):
        with pytest.raises(ConfigError, match="log_dir"):
            home.log_folder(written)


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
