"""What GitHub and the Kiro CLI give to someone who signs in. Every secret starts with SECRET."""

import contextlib
import json
import sqlite3

from support.scripted_http import whole

SECRET = "s3cret-"
FUTURE, PAST = "2999-01-01T00:00:00.123456789Z", "2001-01-01T00:00:00Z"
ARN = "arn:aws:codewhisperer:eu-central-1:1:profile/P"
TOKEN_EXCHANGE = "/api/v3/copilot_internal/v2/token"


def copilot_token(name, expires_at=4e10):
    """Return an answer that issues a Copilot token."""
    return whole({"token": SECRET + name, "expires_at": expires_at})


def github(server, *error_codes):
    """Script a site that gives a device code, then each of these errors, and then a token."""
    code = {"device_code": f"{SECRET}device", "user_code": "AB-12", "verification_uri": "https://site.test/device"}
    server.on("/login/device/code", whole(code | {"interval": 0}))
    answers = *({"error": error_code} for error_code in error_codes), {"access_token": f"{SECRET}github"}
    server.on("/login/oauth/access_token", *map(whole, answers))
    server.on(TOKEN_EXCHANGE, copilot_token("copilot"))


def kiro_cli(home, way="kirocli:social", expires_at=FUTURE):
    """Sign the Kiro CLI in. Return a function that reads its token back."""
    path = home / ".local/share/kiro-cli/data.sqlite3"
    path.parent.mkdir(parents=True, exist_ok=True)
    token = {"access_token": f"{SECRET}old", "refresh_token": f"{SECRET}refresh", "expires_at": expires_at}
    rows = [
        ("auth_kv", f"{way}:token", token | {"scopes": ["kept"]}),
        ("auth_kv", f"{way}:device-registration", {"client_id": "id", "client_secret": f"{SECRET}client"}),
        ("state", "api.codewhisperer.profile", {"arn": ARN}),
    ]
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        for table, key, value in rows:
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, value)")
            database.execute(f"INSERT INTO {table} VALUES (?, ?)", (key, json.dumps(value)))

    def stored():
        with contextlib.closing(sqlite3.connect(path)) as database:
            (value,) = database.execute("SELECT value FROM auth_kv WHERE key LIKE '%:token'").fetchone()
        return json.loads(value)

    return stored
