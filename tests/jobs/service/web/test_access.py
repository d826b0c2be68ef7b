"""The tokens of links and sessions."""

import hashlib
import time

import pytest

from somebus_sim.jobs.service.web.access import Tokens


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(("life", "holders"), [(60, ["ann", None]), (0, [None, None])])
def test_a_link_works_once_and_not_for_long(life, holders):
    links = Tokens(life)
    token = links.issue("ann")
    assert [links.redeem(token) for _ in holders] == holders


def test_a_session_outlasts_a_restart_but_not_its_lifetime_or_its_end(tmp_path, monkeypatch):
    path = tmp_path / "sessions.json"
    sessions = Tokens(60, path)
    kept = sessions.issue("ann")
    ended = sessions.issue("bob")
    sessions.redeem(ended)
    assert kept not in path.read_text()

    restarted = Tokens(60, path)
    assert [restarted.holder(token) for token in (kept, ended, sha256(kept))] == ["ann", None, None]
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert Tokens(60, path).holder(kept) is None


def test_a_pass_that_was_overheard_is_worthless_after_the_next_start(tmp_path):
    sessions = Tokens(60, tmp_path / "sessions.json")
    overheard = sha256(sha256(sessions.issue("ann")) + sessions.run)
    assert sessions.holder(overheard) == "ann"
    assert Tokens(60, tmp_path / "sessions.json").holder(overheard) is None


@pytest.mark.parametrize("damage", ["", "{", "7", '[["a", "ann"]]', '[["a", "ann", "soon"]]'])
def test_a_damaged_file_only_logs_everybody_out(tmp_path, damage, caplog):
    path = tmp_path / "sessions.json"
    path.write_text(damage)
    token = Tokens(60, path).issue("ann")
    assert "log in again" in caplog.text
    assert Tokens(60, path).holder(token) == "ann"


def test_a_session_stays_ended_if_its_end_cannot_be_written(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    sessions = Tokens(60, tmp_path / "sessions.json")
    ended = sessions.issue("ann")
    monkeypatch.setattr("os.fsync", full_disk)
    sessions.redeem(ended)
    assert sessions.holder(sessions.issue("bob")) == "bob"
    assert Tokens(60, tmp_path / "sessions.json").holder(ended) is None
