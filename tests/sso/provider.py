"""oidc-provider-mock on loopback, with Nixie registered as its client."""

import threading
from operator import attrgetter

import flask
import oidc_provider_mock
from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server

# The last mock that runs on Python 3.11 uses names that Authlib 1.10 has dropped.
FlaskOAuth2Request.data = property(attrgetter("payload.data"))
FlaskOAuth2Request.redirect_uri = property(attrgetter("payload.redirect_uri"))
OpenIDCode.resolve_client_private_key = lambda code, _: code.get_jwt_config(None)["key"]
OpenIDCode.get_client_claims = lambda code, client: {
    "iss": code.get_jwt_config(None)["iss"],
    "aud": [client.id],
}

GROUPS = """
[teams.support]
workflows = ["support"]
[teams.billing]
workflows = ["billing"]

[sso.groups]
admins = { role = "admin", all_teams = true }
staff = { role = "viewer", all_teams = true }
support = { role = "operator", teams = ["support"] }
billing = { role = "operator", teams = ["billing"] }
"""


class Provider:
    """`answers[path]` replaces what a route answers. It checks PKCE, which the mock does not."""

    def __init__(self, callback):
        self.answers = {}
        self._challenges = set()
        app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True)
        app.before_request(self._before_request)
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        self._app = app.test_client()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        registered = self._post("/oauth2/clients", json={"redirect_uris": [callback]}).json
        self.client_id = registered["client_id"]
        self.secret = registered["client_secret"]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def toml(self, more="", groups=GROUPS):
        return f"""
            [sso]
            issuer = "{self.url}"
            client_id = "{self.client_id}"
            client_secret_env = "SSO_SECRET"
            {more}
            {groups}
        """

    def knows(self, subject, **claims):
        self._app.put(f"/users/{subject}", json=claims)

    def answer(self, page, **form):
        """Where the browser is sent once this form was filled in on the provider's page."""
        answer = self._post(page.removeprefix(self.url), data=form)
        assert answer.location, answer.text[:300]
        return answer.location

    def _post(self, path, **content):
        return self._app.post(path, base_url=self.url, **content)

    def _before_request(self):
        request = flask.request
        if request.path == "/oauth2/authorize":
            assert request.args["code_challenge_method"] == "S256"
            self._challenges.add(request.args["code_challenge"])
        if request.path == "/oauth2/token":
            assert create_s256_code_challenge(request.form["code_verifier"]) in self._challenges
        return self.answers.get(request.path)
