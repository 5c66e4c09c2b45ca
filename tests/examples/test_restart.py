from pathlib import Path

from tests.examples.support import EXAMPLES, execute


def host(*arguments):
    return execute("python", EXAMPLES / "restart/host.py", *arguments).stdout.splitlines()


def books():
    return Path(".caprt/restart/books.txt").read_text().splitlines()


def test_a_new_process_finishes_the_run_of_its_owner_and_repeats_nothing():
    assert host("start", "acme") == ['pending: Allow pay with {"amount": 250}?']
    assert host("approve", "globex") == ["No approval is waiting for globex."]
    assert books() == ["acme: reserved 250"]

    assert host("approve", "acme")[-1] == "success: Paid 250."
    assert host("approve", "acme") == ["No approval is waiting for acme."]
    assert books() == ["acme: reserved 250", "acme: paid 250"]
