"""A real nginx on loopback, with the configuration that docs/guides/running/proxy.md gives."""

import subprocess

import trustme

from dashboard.runtime.web import free_port
from tests.docs.blocks import blocks
from tests.servers import listens, program
from tests.support import until

AROUND_IT = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    log_format passed '$upstream_addr $status $request_uri';
    access_log access.log passed;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    {site}
}}
"""


class Nginx:
    """Serves `url` from the web processes on two ports. Clients trust the file `authority`."""

    def __init__(self, folder, web_ports):
        self._folder = folder
        self._web_ports = web_ports
        self._port = free_port()
        self._process = None
        self.url = f"https://localhost:{self._port}/nixie"
        self.authority = folder / "authority.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        certificate = authority.issue_cert("localhost")
        certificate.cert_chain_pems[0].write_to_path(folder / "ops.pem")
        certificate.private_key_pem.write_to_path(folder / "ops.key")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self, *, strips_the_prefix=False):
        self.stop()
        (site,) = blocks("docs/guides/running/proxy.md", "nginx")
        changes = {
            "listen 443": f"listen 127.0.0.1:{self._port}",
            "/etc/ssl/": f"{self._folder}/",
            ":8001;": f":{self._web_ports[0]};",
            ":8002;": f":{self._web_ports[1]};",
        }
        if strips_the_prefix:
            changes["http://nixie;"] = "http://nixie/;"
        for old, new in changes.items():
            assert old in site
            site = site.replace(old, new)
        (self._folder / "nginx.conf").write_text(AROUND_IT.format(site=site))
        command = [program("nginx"), "-p", self._folder, "-c", "nginx.conf", "-e", "stderr"]
        self._process = subprocess.Popen(command)
        until(lambda: self._process.poll() is not None or listens(self._port))
        assert self._process.poll() is None

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def requests(self):
        """Each so far, as the web process's address, the status and the path."""
        return [line.split() for line in (self._folder / "access.log").read_text().splitlines()]
