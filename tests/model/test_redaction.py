"""The quick tests that come before the patterns of `redaction` must let none of them be skipped."""

import pytest

from lameduck.model.redaction import redact, redact_code


@pytest.mark.parametrize(
    "text",
    [
        "https://me:hunter22@host/",
        "A=hunter22",
        "app --Token hunter22",
        "curl -H 'Cookie: hunter22'",
        "Bearer hunter22",
        "Basic hunter22",
        "curl -u me:hunter22",
        "curl --user me:hunter22",
        "redis-cli -a hunter22",
        "mysql -phunter22",
        "mariadb -phunter22",
    ],
)
def test_a_credential_with_only_one_sign_is_hidden(text):
    assert redact(text) == text.replace("me:hunter22@", "***@").replace("hunter22", "***")


@pytest.mark.parametrize(
    "text",
    [
        "${DSN:-hunter22}",
        "Password: hunter22",
        "[--auth, hunter22]",
        "masterauth hunter22",
        "create user a IDENTIFIED BY hunter22",
        "ENV A hunter22",
        "sshpass -p hunter22",
        "docker login -p hunter22",
        "mongosh -p hunter22",
        "sqlcmd -P hunter22",
        "bcp -P hunter22",
        "mosquitto_pub -P hunter22",
        "ldapsearch -w hunter22",
        "echo hunter22 | chpasswd",
    ],
)
def test_a_credential_in_code_with_only_one_sign_is_hidden(text):
    assert redact_code(text) == text.replace("hunter22", "***")
