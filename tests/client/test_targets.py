"""Reading --notify, and keeping its secrets."""

import io
import json
import logging
import subprocess
import sys

import pytest
import requests

from taskq import ConfigError, InvalidInput
from taskq.notifying import default, services
from taskq.notifying.screening import without_secrets
from taskq.submit.submission import build_submission
from taskq_cli.main import run
from taskq_protocol.values.targets import label

SECRET = "s3cr3tT0ken"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("", "cmd:TEXT or an Apprise URL"),
        (SECRET, "cmd:TEXT or an Apprise URL"),
        (f"{SECRET}@lab.test", "for mail"),
        ("cmd: ", "nothing follows"),
        (f"cmd:{SECRET}\0", "NUL"),
        (f"cmd:{SECRET * 2000}", "at most"),
        (f"nosuch://{SECRET}", "cannot use nosuch://"),
        (f"slack://{SECRET}", "cannot use slack://"),
        (f"json://localhost/{SECRET}?method={SECRET}", "cannot use json://"),
        (f"http://localhost/{SECRET}", "write json://"),
        (f"json://localhost/{SECRET},json://localhost/b", "one URL"),
        (["none", "cmd:true"], "cannot go with"),
        ([f"cmd:echo {n}" for n in range(9)], "at most 8"),
        (SECRET.encode(), "takes text"),
        (print, "takes text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_target_is_refused_and_not_quoted(given, words, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InvalidInput, match=words) as refusal:
        build_submission(["true"], {"notify": given})
    assert SECRET.lower() not in f"{refusal.value} {caplog.text}".lower()


@pytest.mark.parametrize("given", ["", "done", "end,", [], f"json://localhost/{SECRET}"])
def test_bad_occasion_is_refused(given):
    with pytest.raises(InvalidInput, match="start, end, fail and idle") as refusal:
        build_submission(["true"], {"notify": "cmd:true", "notify_on": given})
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--notify", f"cmd:echo '{SECRET}'", "-J", "name", "true"],
        [f"--notify json://localhost/{SECRET}", "true"],
        [f"\u2013notify=json://localhost/{SECRET}", "true"],
        ["true", f"--notify=json://localhost/{SECRET}", "--after-any", "1"],
    ],
)
def test_slip_on_the_command_line_does_not_quote_a_target(arguments, sandbox, capsys):
    assert run(["submit", *arguments]) == 2
    assert SECRET not in capsys.readouterr().err


def test_commas_stay_in_a_target_and_repeats_go():
    options = {"notify": ["cmd:echo a,b"] * 2, "notify_on": ["FAIL, start", "fail"]}
    spec = build_submission(["true"], options).spec
    assert (spec.notify, spec.notify_on) == (("cmd:echo a,b",), ("start", "fail"))


def test_nothing_of_a_target_but_its_kind_survives():
    url = "mailtos://ann:p%41ss@mail.lab.test/longtoken"
    assert (label(url), label("cmd:curl x"), label(SECRET)) == ("mailtos://***", "cmd:***", "***")
    said = without_secrets("login of ANN with pAss refused by mail.lab.test: xLONGTOKENx", url)
    assert said == "login of *** with *** refused by ***.***.***: ***"


@pytest.mark.parametrize("text", ["", "[]", '{"version": 1, "on": null, "targets": ["x"]}'])
def test_damaged_default_says_how_to_mend_it(tmp_path, text):
    (tmp_path / "notify.json").write_text(text)
    with pytest.raises(ConfigError, match="taskq notify --set"):
        default.load(tmp_path / "notify.json")


def test_only_a_url_loads_apprise():
    program = (
        "import sys, taskq_cli.commands.submit, taskq.submit.submission as it;"
        "it.build_submission(['true'], {'notify': 'cmd:true'}); sys.exit('apprise' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.fixture
def posted(monkeypatch):
    """What Apprise would have posted, and how long it would have waited for the answer."""
    posts = []

    def send(_, request, timeout, **__):
        posts.append((request.body, timeout[1]))
        answer = requests.Response()
        answer.status_code, answer.raw = 200, io.BytesIO(b'{"ok": true}')
        return answer

    monkeypatch.setattr(requests.Session, "send", send)
    return posts


@pytest.mark.parametrize(
    ("url", "longest"),
    [("tgram://123456789:abcdefg_hijklmnop/100", 4096), (f"discord://{'1' * 24}/{'t' * 64}", 2000)],
)
def test_message_is_made_to_fit_its_service_and_keeps_both_ends(posted, url, longest):
    body = "\n".join(["why: exited with code 1", *["x" * 500] * 10, "KeyError: lr"])
    assert services.send(url, "taskq: job 1 failed", body, "failure") is None
    [(post, _)] = posted
    text = max(map(str, json.loads(post).values()), key=len)
    assert len(text) <= longest
    assert "exited with code 1" in text
    assert "KeyError: lr" in text


@pytest.mark.parametrize(("query", "seconds"), [("", 30), ("?rto=4", 4)])
def test_slow_target_is_waited_for_unless_its_url_says_otherwise(posted, query, seconds):
    assert services.send(f"json://127.0.0.1/hook{query}", "title", "body", "info") is None
    assert [waited for _, waited in posted] == [seconds]
