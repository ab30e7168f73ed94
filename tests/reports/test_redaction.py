import pytest

from c10d_cts.reports.model import MAX_DETAIL, cut
from c10d_cts.reports.redaction import scrub, scrub_arguments

# In pieces, so that no scanner takes this file for a leak.
FILLER = "a1B2" * 9


@pytest.mark.parametrize(
    "form",
    [
        "https://me:{}@host/path",
        "Authorization: Bearer {}",
        "password={}",
        "{{'AWS_SECRET_ACCESS_KEY': '{}'}}",
        "api_key = '{}'",
        "GET /x?a=1&sig={}&b=2",
        "ghp" + "_{}",
        "hf" + "_{}",
        "eyJ{0}.{0}.{0}",
        "-----BEGIN RSA " + "PRIVATE KEY-----\n{}\n",
    ],
)
def test_credential_is_hidden(form):
    shown = scrub(f"failed: {form.format(FILLER)}")
    assert shown.startswith("failed: ")
    assert "a1B2" not in shown
    assert scrub(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "wait timeout after 100ms, keys: /default_pg/0//cpu//0/1",
        "token = torch.zeros(1)",
        "tcp://127.0.0.1:29500?rank=0",
        "KeyError: 'task-with-a-rather-long-name-indeed'",
    ],
)
def test_ordinary_error_text_is_kept(text):
    assert scrub(text) == text


def test_values_of_secret_flags_are_hidden_however_short():
    words = ["--token", "abc", "--db-password=x", "MY_KEY=y", "-k", "tags", "--seed=1"]
    assert " ".join(scrub_arguments(words)) == (
        "--token [redacted] --db-password=[redacted] MY_KEY=[redacted] -k tags --seed=1"
    )


def test_a_credential_is_not_cut_in_two():
    key = "-----BEGIN PRIVATE KEY-----\n" + "KEYDATA\n" * MAX_DETAIL + "-----END PRIVATE KEY-----"
    assert "KEYDATA" not in scrub(cut(f"the backend said: {key}"))
