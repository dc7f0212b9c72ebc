"""Real S3 servers on loopback, with made-up keys. The benchmarks use them too."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

KEY, SECRET, BUCKET = "made-up-key", "made-up-secret-0123456789", "data"

_is_of_a_client = re.compile(r"(?i)(AWS|GOOGLE|AZURE|HF|S3)_|SERVICE_ACCOUNT|.*_proxy$").match


def environment(endpoint, home):
    """What to change in os.environ, so that no client has another host or a real key to go by."""
    return {
        **dict.fromkeys(filter(_is_of_a_client, os.environ)),
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "HF_ENDPOINT": endpoint,
        "HF_TOKEN": "hf_madeUpToken",
        "HF_HOME": str(home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


def free_ports(count):
    with contextlib.ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in taken]


def weed():
    """SeaweedFS's program, if it is installed or `make` has fetched it."""
    fetched = Path(__file__).parents[2] / "build/seaweedfs/bin"
    return shutil.which("weed") or shutil.which("weed", path=fetched)


class Bucket:
    """Puts objects on a server by another client than the one that is tested."""

    def __init__(self, port):
        import boto3
        import botocore.config

        self.port, self.tls_port = port, None
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{port}",
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=botocore.config.Config(
                proxies={},
                retries={"total_max_attempts": 1},
                request_checksum_calculation="when_required",
            ),
        )

    def put(self, key, data):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=BUCKET, Key=key)

    def upload(self, path, key):
        """A file, or all below a folder. Returns its URL."""
        for file in filter(Path.is_file, [path, *path.rglob("*")]):
            self.put(key if file == path else f"{key}/{file.relative_to(path)}", file.read_bytes())
        return f"s3://{BUCKET}/{key}"


@contextlib.contextmanager
def _running(command, port, folder):
    with open(folder / "log", "wb") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
    try:
        bucket, deadline = Bucket(port), time.monotonic() + 120
        while True:
            try:
                with contextlib.suppress(bucket.client.exceptions.BucketAlreadyOwnedByYou):
                    bucket.client.create_bucket(Bucket=BUCKET)
                bucket.put("ready", bytes(100_000))
                break
            except Exception as error:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((folder / "log").read_text()[-3000:]) from error
                time.sleep(0.2)
        yield bucket
    finally:
        server.kill()
        server.wait()


def moto(folder):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    return _running(command, port, folder)


@contextlib.contextmanager
def seaweedfs(folder, certificate=None):
    """With a `certificate`, which is a file that has its key too, it also serves TLS."""
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "weed.json").write_text(json.dumps({"identities": [user]}))
    parts = [f"{p}.port{g}" for p in ("s3", "master", "volume", "filer") for g in ("", ".grpc")]
    *ports, tls_port = free_ports(len(parts) + 1)
    options = {
        **dict(zip(parts, ports, strict=True)),
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 512,
        "volume.max": 64,
        "s3": "true",
        "s3.port.iceberg": 0,
        "s3.config": "weed.json",
        "s3.localSocket": "s3.sock",
        "filer.localSocket": "filer.sock",
    }
    if certificate is not None:
        options |= {"s3.cert.file": certificate, "s3.key.file": certificate}
        options["s3.port.https"] = tls_port
    command = [weed(), "server", *(f"-{name}={value}" for name, value in options.items())]
    with _running(command, ports[0], folder) as bucket:
        bucket.tls_port = certificate and tls_port
        yield bucket
