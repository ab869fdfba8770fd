import json
import os

import pytest

from uploader.idle.alerts import notify


def said_by_notify(message="apply failed", command=None, deadline=60):
    lines = []
    notify(message, command, say=lines.append, deadline=deadline)
    return lines


def test_with_no_channel_nothing_happens():
    assert said_by_notify() == []


def test_both_channels_get_the_message_and_no_shell_sees_it(bot, program, tmp_path):
    message = 'it\'s $(echo bad); * "x"\nsecond line'
    program("tell", f'printf "%s|" "$@" > "{tmp_path}/told"')
    assert said_by_notify(message, "tell 'two words' $HOME") == []
    assert (tmp_path / "told").read_text() == f"two words|$HOME|{message}|"
    assert bot.received == [(f"/bot{bot.token}/sendMessage", {"chat_id": "-77", "text": message})]


def test_a_long_or_odd_message_is_made_fit_to_send(bot):
    assert said_by_notify(f"[phase=done] \0\udcff {bot.token} " + "x" * 500_000, "true") == []
    text = bot.received[0][1]["text"]
    assert text.startswith("[phase\\x3ddone] \\x00\\udcff *** xxx")
    assert len(text) <= 4096


def test_failures_are_said_without_the_token(bot, program):
    bot.reply = (401, json.dumps({"ok": False, "description": f"no bot {bot.token}"}))
    command = program("tell", 'echo "[phase=x] $TELEGRAM_BOT_TOKEN" >&2; exit 3')
    assert said_by_notify(command=command) == [
        "uploader: could not notify: --notify-cmd exited with 3: [phase\\x3dx] ***",
        "uploader: could not notify: Telegram answered 401: no bot ***",
    ]


@pytest.mark.parametrize("reply", [(200, "<html>"), (200, "[]"), (502, "")])
def test_a_reply_from_something_else_is_a_failure(bot, reply):
    bot.reply = reply
    [line] = said_by_notify()
    assert f"answered {reply[0]}" in line


@pytest.mark.parametrize("spoil", [lambda url: url + "a b", lambda url: url.removeprefix("http://")])
def test_a_bad_api_url_is_said_without_the_token(bot, monkeypatch, spoil):
    monkeypatch.setenv("TELEGRAM_API_URL", spoil(os.environ["TELEGRAM_API_URL"]))
    [line] = said_by_notify()
    assert "could not notify" in line
    assert bot.token not in line


def test_half_a_telegram_setup_is_pointed_out(bot, monkeypatch):
    monkeypatch.delenv("TELEGRAM_CHAT_ID")
    [line] = said_by_notify()
    assert "TELEGRAM_CHAT_ID" in line


def test_a_missing_command_does_not_stop_the_push(bot, tmp_path):
    [line] = said_by_notify(command=str(tmp_path / "absent"))
    assert "could not be started" in line
    assert len(bot.received) == 1


def test_the_deadline_ends_a_silent_server_and_a_flooding_command(bot):
    bot.reply = None
    command_line, telegram_line = said_by_notify(command="yes", deadline=0.1)
    assert "--notify-cmd did not finish in time" in command_line
    assert "Telegram" in telegram_line
