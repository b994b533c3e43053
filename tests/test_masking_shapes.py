"""Secrets as programs really print them: coloured, escaped, in lists and in other formats."""

import pytest

from agyproxy.masking import MASK, Masker

SECRET = "Zq8xLw3Rt9Vb"


@pytest.mark.parametrize(
    "template",
    [
        "mysql -uroot -p§ db",
        "curl -u admin:§ https://x.test",
        "curl --user 'admin:§' https://x.test",
        "postgres://u:p@§@localhost/db",
        "postgres://u:ab/§@localhost/db",
        "Server=x;User Id=sa;Pwd=§;",
        "AccountKey=§§==;EndpointSuffix=x",
        'Proxy-Authorization: Digest username="a", response="§"',
        "Authorization: AWS4-HMAC-SHA256 Credential=a, Signature=§",
        "('Authorization', 'Basic §')",
        "(b'x-api-key', b'§')",
        "['server', '--pass', '§']",
        '["--api-key","§"]',
        ':password => "§"',
        'password: str = "§"',
        'os.environ["API_KEY"] = "§"',
        "<password>§</password>",
        '<add key="ApiKey" value="§"/>',
        "- name: DB_PASSWORD\n  value: §",
        "machine x login u password §",
        "SECRET_KEY_BASE=§",
        "DB_PASSWORD_PROD=§",
        "API_KEY_2=§",
        "PASSWORD1=§",
        '"auth": "§"',
        "client-key-data: §",
        "xai-§§§",
        "SG.§§.§§§",
        "https://hooks.slack.com/services/T000/B000/§§",
        "\x1b[32mpassword\x1b[0m=\x1b[1m§\x1b[0m",
        "\x1b[1mghp_§§§",
        "key\\nghp_§§§",
        "token%3Dghp_§§§",
        "密钥ghp_§§§",
        "密钥是sk-§§§",
    ],
)
def test_a_secret_is_masked(template):
    masker = Masker({})
    for mask in masker.text, masker.log_line, masker.for_user:
        masked = mask(template.replace("§", SECRET))
        assert SECRET not in masked
        assert MASK in masked


@pytest.mark.parametrize(
    "text",
    [
        "mkdir -pv build",
        "find . -print0",
        "login with password failed",
        "docker run -u 1000:1000 image",
        "http://localhost:4873/@scope/name",
        "https://x.test/a?to=me@x.test",
        "PWD=/home/me",
        "OLDPWD=/home/me",
        "TOKEN_LIMIT=100000",
        "PASSWORD_FILE=/run/db",
        "['token', 'password', 'user']",
        "task-abcdefghijklmnopqrstuvwxyz",
        "\x1b[31mfailed\x1b[0m",
    ],
)
def test_ordinary_text_is_kept(text):
    assert Masker({}).text(text) == text


def test_colours_around_a_secret_are_kept():
    line = "\x1b[32mpassword\x1b[0m=\x1b[1m{}\x1b[0m ok"
    assert Masker({}).text(line.format(SECRET)) == line.format(MASK)


def test_a_password_that_is_joined_to_its_flag():
    assert Masker({}).arguments(["-p" + SECRET, "-print0"]) == ["-p" + MASK, "-print0"]


@pytest.mark.parametrize(
    "template",
    [
        "password: §",
        "db:\n  DB_PASSWORD: §\r\n  host: here",
        "passphrase: §, user: ada",
        '{"text": "password: §\\nnext line", "id": 1}',
    ],
)
def test_an_unquoted_password_is_masked_with_all_its_words(template):
    masked = Masker({}).text(template.replace("§", "correct horse's battery"))
    assert masked == template.replace("§", MASK)
