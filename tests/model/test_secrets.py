import pytest

from ebbtide.support.secrets import Redactor, secrets_in


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("url", "redis://user:p%40ss@host", {"p%40ss", "p@ss"}),
        ("url", "redis://:p@ss@host/0", {"p@ss"}),
        ("url", "unix:///run/redis.sock?db=1&password=abc", {"abc"}),
        ("url", "redis://user@host:6379/0", set()),
        ("HF_TOKEN", "abc", {"abc"}),
        ("STRIPE_KEY", "abc", {"abc"}),
        ("X-Api-Key", "abc", {"abc"}),
        ("Authorization", "Bearer abc", {"Bearer abc", "abc"}),
        ("PASSWORD", "", set()),
        ("key", "thumbnails", set()),
        ("PWD", "/srv/app", set()),
        ("TOKENIZER", "bert-base", set()),
        ("MAX_TOKENS", "100000", set()),
        ("maxNewTokens", "100000", set()),
        ("partition_key", "customer_id", set()),
        ("PASSWORD_FILE", "/run/secrets/db", set()),
        ("token_url", "https://example.com/oauth", set()),
        ("USE_TOKEN_CACHE", "false", set()),
        ("PGPASSWORD", "123456", {"123456"}),
        ("dsn", "host=db password=abc user=me", {"abc"}),
        ("run", "serve --api-key abc --port 80", {"abc"}),
    ],
)
def test_what_counts_as_a_secret(name, value, expected):
    assert secrets_in(name, value) == expected


def test_a_secret_that_contains_another_is_hidden_whole():
    redact = Redactor(["swordfish", "swordfish-and-chips"])
    assert redact("swordfish-and-chips, swordfish") == "***, ***"


def test_old_secrets_are_remembered():
    redact = Redactor(["old-secret"])
    redact.add(["new-secret"])
    assert redact("old-secret new-secret") == "*** ***"


def test_a_pools_secret_is_hidden_in_that_pool_alone():
    everywhere = Redactor(["swordfish"])
    in_pool = Redactor(["customer"], wider=everywhere)
    assert in_pool("customer swordfish") == "*** ***"
    assert everywhere("customer swordfish") == "customer ***"


def test_any_of_many_secrets_is_hidden_also_as_json_writes_it():
    redact = Redactor([*(f"secret-{number}" for number in range(1000)), 'a "quoted" one'])
    assert redact('secret-999,secret-7 secret-x "a \\"quoted\\" one"') == '***,*** secret-x "***"'


def test_a_short_secret_does_not_mangle_ordinary_text():
    assert Redactor(["a", "", "pool"])("a pool") == "a pool"


def test_passwords_in_urls_are_hidden_without_being_known():
    text = "cannot reach redis://me:pw@host:6379/0 or 'unix:///r.sock?password=pw&db=1'"
    assert Redactor()(text) == (
        "cannot reach redis://me:***@host:6379/0 or 'unix:///r.sock?password=***&db=1'"
    )
