import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfhalt_protocol.content.preview import mask_secrets, preview

# Put together here, so that no scanner takes this file for a leak.
SECRET = "Zq7" * 12
NAMED = [
    "password=%s",
    "DB_PASS=%s",
    "SECRET_KEY_BASE=%s",
    "aws_secret_access_key = %s",
    "Server=db;Pwd=%s;",
    "X-Api-Key: %s",
    '{"apiKey": "two words %s"}',
    '{"password": "a\\"b %s"}',
    '{"credentials": ["a", "%s"]}',
    "{'client_secret': '%s'}",
    'password := "%s"',
    "password => '%s'",
    "--password  %s",
    "--token=%s",
    "https://host/file?X-Amz-Signature=%s&a=1",
    "Authorization: Bearer %s",
    "Authorization: Token %s",
    "Cookie: theme=dark; sid=%s",
]
SHAPED = [
    "sent bearer %s",
    "postgres://user:%s@db/app",
    "postgres://user:a/b@%s@db/app",
    "redis://:%s@cache",
    "nats://%s@broker:4222",
    "sk-proj-%s",
    "line\nghp_%s",
    "xoxb-1-%s",
    "hf_%s",
    "eyJhbGciOiJIUzI1NiJ9.%s.abc",
    "-----BEGIN RSA " + "PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\n\n%s\n-----END",
]


@pytest.mark.parametrize("template", NAMED + SHAPED)
def test_a_secret_is_masked_in_text_and_inside_json(template):
    text = template % SECRET
    for shown in (mask_secrets(text), preview({"command": text}, 500)):
        assert "Zq7" not in shown and "***" in shown


@pytest.mark.parametrize(
    "text",
    [
        "max_tokens: 100, input_tokens=5",
        '{"has_password": true, "token": null}',
        "if token == other: return",
        "Unexpected token: }",
        "token::Kind",
        "the token has expired; reset your password",
        "--password --verbose",
        "PWD=/home/app OLDPWD=/srv",
        "key=value primary_key: 7 passed: 12 bypass=1",
        "the bearer of bad news has basic responsibilities.",
        "Basic understanding/of JavaScript",
        "sk-learn-is-a-library task-0123456789abcdef0123",
        "hf_hub_download_with_retries",
        "https://example.com:8080/users/a@b.example",
        "http://localhost:80?to=a@b.example",
        "ssh://git@example.com/repo",
        "commit 3b9ff5e0c1d24a7b8e6f5a4d3c2b1a0987654321",
        "-----BEGIN PUBLIC KEY-----\nMIIBIjANBg",
    ],
)
def test_a_look_alike_is_left_alone(text):
    assert mask_secrets(text) == text


def test_what_surrounds_a_secret_stays():
    assert preview({"user": "app", "password": SECRET, "port": 1}, 160) == '{"user":"app","password":"***","port":1}'
    assert mask_secrets(f"postgres://app:{SECRET}@db/app") == "postgres://app:***@db/app"


@pytest.mark.parametrize("template", ["ghp_%s", "postgres://user:%s@db"])
def test_no_cut_shows_half_a_secret(template):
    for length in range(100, 380, 3):
        for before in ("x" * length, "password=" + "x" * length):
            assert "Zq7" not in preview(f"{before} {template % SECRET} and more", 160)


def test_masking_takes_linear_time():
    """At this length a quadratic pattern takes minutes, and so runs into the suite's timeout."""
    assert mask_secrets("eyJ-" * 150_000) == "eyJ-" * 150_000


@pytest.mark.parametrize("unit", ["://a:", "token ", 'token="\\', "token=[", "bearer a", "sk-a-", "-----BEGIN A"])
def test_an_endless_beginning_of_a_secret_does_not_hide_a_real_one(unit):
    assert "Zq7" not in mask_secrets(unit * 2000 + f"\n\"']\nghp_{SECRET}")


@given(st.text(st.characters()) | st.dictionaries(st.text(st.characters()), st.floats()), st.integers(1, 40))
def test_a_preview_fits_its_limit_and_can_be_encoded(value, limit):
    assert len(preview(value, limit).encode().decode()) <= limit
