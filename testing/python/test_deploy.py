"""Validates the deployment files with the programs that consume them, and runs the release archive."""

import base64
import functools
import hashlib
import json
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
import time
import unittest

import yaml

PROJECT_DIRECTORY = pathlib.Path(__file__).resolve().parents[2]
DEPLOY_DIRECTORY = PROJECT_DIRECTORY / "deploy"
STAGGER_BINARY = os.environ["STAGGER_BINARY"]
TOOLS_DIRECTORY = pathlib.Path(os.environ["STAGGER_TOOLS"])
HOST = os.environ["TEST_HOST"]
BASE_ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME")}

COMPOSE_FILE = DEPLOY_DIRECTORY / "compose/compose.yaml"
SECRET_NAMES = ["ADMIN_TOKEN", "METRICS_TOKEN", "WORKER_TOKEN", "READ_TOKEN", "GRAFANA_PASSWORD"]
SECRET_NAMES += [f"NATS_{user}_PASSWORD" for user in ("SERVER", "WORKER", "SUBSCRIBER")]
# These variables have no flag, so `--help` does not list them.
SECRET_VARIABLES = {"STAGGER_TOKEN", "STAGGER_PREVIOUS_TOKEN", "STAGGER_METRICS_TOKEN"}


def run_command(*command, **variables):
    return subprocess.run(
        command, env=BASE_ENVIRONMENT | variables, check=False, capture_output=True, text=True, timeout=300
    )


def run_checked(*command, **variables):
    result = run_command(*command, **variables)
    assert result.returncode == 0, f"{command} exited with code {result.returncode}: {result.stdout}{result.stderr}"
    return result.stdout


@functools.cache
def get_supported_options(subcommand):
    text = run_checked(STAGGER_BINARY, subcommand, "--help")
    return set(re.findall(r"--[a-z][a-z-]*|STAGGER_\w+", text)) | SECRET_VARIABLES


class DeploymentTestCase(unittest.TestCase):
    def setUp(self):
        self.temp_directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory(dir=BASE_ENVIRONMENT["HOME"])))

    def assert_options_supported(self, arguments, variables):
        used_options = {argument.split("=")[0] for argument in arguments if argument.startswith("--")}
        used_options |= {name for name in variables if name.startswith("STAGGER_")}
        self.assertEqual(used_options - get_supported_options(arguments[0]), set())


class SystemdTest(DeploymentTestCase):
    def get_unit_path(self, role):
        return DEPLOY_DIRECTORY / f"systemd/stagger-{role}.service"

    def test_uses_only_supported_flags_and_variables(self):
        for role in ("server", "worker"):
            command = re.search(r"^ExecStart=\S+ (.*)", self.get_unit_path(role).read_text(), re.MULTILINE)[1]
            variables = re.findall(r"^#?(\w+)=", (DEPLOY_DIRECTORY / f"systemd/{role}.env").read_text(), re.MULTILINE)
            self.assert_options_supported(command.split(), variables)

    def test_server_can_write_to_default_archive(self):
        variables = (DEPLOY_DIRECTORY / "systemd/server.env").read_text()
        archive = re.search(r"^STAGGER_ARCHIVE=(.+)", variables, re.MULTILINE)[1]
        self.assertIn(f"\nReadWritePaths=-{archive}\n", self.get_unit_path("server").read_text())

    def test_units_pass_verification_and_security_threshold(self):
        for role, exposure_in_tenths in (("server", 25), ("worker", 50)):
            unit = self.temp_directory / self.get_unit_path(role).name
            unit.write_text(self.get_unit_path(role).read_text().replace("/usr/local/bin/stagger", STAGGER_BINARY))
            # An unknown key produces only a warning, so check stderr as well as the exit code.
            verify_result = run_command("systemd-analyze", "verify", unit)
            self.assertEqual(verify_result.returncode, 0, verify_result.stderr)
            self.assertNotIn(unit.name, verify_result.stderr)
            run_checked("systemd-analyze", "security", "--offline=true", f"--threshold={exposure_in_tenths}", unit)


class ComposeTest(DeploymentTestCase):
    def render_config(self, secrets):
        command = [
            TOOLS_DIRECTORY / "docker-compose",
            "--env-file",
            os.devnull,
            "--file",
            COMPOSE_FILE,
            "config",
            "--format",
            "json",
        ]
        return run_command(*command, **{name: f"<{name}>" for name in secrets})

    def load_services(self):
        config = self.render_config(SECRET_NAMES)
        self.assertEqual((config.returncode, config.stderr), (0, ""))
        return json.loads(config.stdout)["services"]

    def test_requires_every_secret_variable(self):
        for missing_secret in SECRET_NAMES:
            self.assertIn(
                f"required variable {missing_secret}", self.render_config(set(SECRET_NAMES) - {missing_secret}).stderr
            )

    def test_binds_ports_to_loopback_and_mounts_existing_files(self):
        for service in self.load_services().values():
            for port in service.get("ports", []):
                self.assertEqual(port["host_ip"], "127.0.0.1")
            for volume in service["volumes"]:
                self.assertTrue(volume["type"] == "volume" or os.path.exists(volume["source"]), volume)

    def test_isolates_workers_from_server_secrets_and_networks(self):
        services = self.load_services()
        worker_secrets = re.findall(r"<(\w+)>", str(services["worker"]))
        self.assertCountEqual(worker_secrets, ["WORKER_TOKEN", "NATS_WORKER_PASSWORD"])
        self.assertFalse(services["worker"]["networks"].keys() & services["server1"]["networks"].keys())

    def test_uses_only_supported_flags_and_variables(self):
        services = self.load_services()
        for name in ("server1", "server2", "server3", "worker"):
            self.assert_options_supported(services[name]["command"], services[name]["environment"])
        datasources = (DEPLOY_DIRECTORY / "grafana/provisioning/datasources/stagger.yml").read_text()
        grafana_variables = {name for name in services["grafana"]["environment"] if name.startswith("STAGGER_")}
        self.assertEqual(grafana_variables, set(re.findall(r"\$(STAGGER_\w+)", datasources)))

    def test_servers_share_archive_volume(self):
        services = self.load_services()
        for server in (services[f"server{server_id}"] for server_id in (1, 2, 3)):
            volumes = {volume["target"]: volume["source"] for volume in server["volumes"]}
            self.assertEqual(volumes[server["environment"]["STAGGER_ARCHIVE"]], "archive")

    def test_prometheus_has_metrics_token_and_alertmanager(self):
        services = self.load_services()
        config = yaml.safe_load((DEPLOY_DIRECTORY / "compose/prometheus.yml").read_text())
        (secret,) = services["prometheus"]["secrets"]
        token_file = config["scrape_configs"][0]["authorization"]["credentials_file"]
        self.assertEqual(secret["target"], f"/etc/prometheus/{token_file}")
        variable = yaml.safe_load(COMPOSE_FILE.read_text())["secrets"][secret["source"]]["environment"]
        self.assertEqual(services["server1"]["environment"]["STAGGER_METRICS_TOKEN"], f"<{variable}>")

        host, port = config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"][0].split(":")
        self.assertEqual(services[host]["ports"][0]["target"], int(port))
        self.assertEqual(services[host]["networks"], services["prometheus"]["networks"])

    def test_promtool_accepts_prometheus_config(self):
        (self.temp_directory / "metrics.token").touch()
        shutil.copy(DEPLOY_DIRECTORY / "prometheus/alerts.yml", self.temp_directory)
        run_checked(
            TOOLS_DIRECTORY / "promtool",
            "check",
            "config",
            shutil.copy(DEPLOY_DIRECTORY / "compose/prometheus.yml", self.temp_directory),
        )


class KubernetesTest(DeploymentTestCase):
    def setUp(self):
        super().setUp()
        self.archive_file = self.temp_directory / "archive.env"
        self.archive_file.write_text("# Backups\nSTAGGER_ARCHIVE=s3://bucket/stagger\n\nAWS_SECRET_ACCESS_KEY=a/b+c==")

    def load_pod_spec(self, file):
        documents = yaml.safe_load_all((DEPLOY_DIRECTORY / "kubernetes" / file).read_text())
        (pod,) = (document["spec"]["template"]["spec"] for document in documents if "template" in document["spec"])
        return pod

    def generate_secrets(self):
        documents = yaml.safe_load_all(run_checked(DEPLOY_DIRECTORY / "kubernetes/make-secrets", self.temp_directory))
        return {secret["metadata"]["name"]: secret["data"] for secret in documents}

    def test_uses_only_supported_flags_and_variables(self):
        for file in ("servers.yaml", "workers.yaml"):
            pod = self.load_pod_spec(file)
            self.assertIs(pod["enableServiceLinks"], False)
            (container,) = pod["containers"]
            # STAGGER_URL is read only by commands run through `kubectl exec`.
            self.assert_options_supported(
                container["args"], {variable["name"] for variable in container["env"]} - {"STAGGER_URL"}
            )

    def test_passes_archive_and_credentials_to_servers(self):
        (source,) = self.load_pod_spec("servers.yaml")["containers"][0]["envFrom"]
        secret = self.generate_secrets()[source["secretRef"]["name"]]
        self.assertEqual(
            {name: base64.b64decode(value) for name, value in secret.items()},
            {"STAGGER_ARCHIVE": b"s3://bucket/stagger", "AWS_SECRET_ACCESS_KEY": b"a/b+c=="},
        )

    def test_rejects_missing_or_malformed_archive_settings(self):
        for text, error in (
            ("", "has no line STAGGER_ARCHIVE=URL"),
            ("STAGGER_ARCHIVE=/backups", "has no line STAGGER_ARCHIVE=URL"),
            ("STAGGER_ARCHIVE=s3://bucket\nexport AWS_REGION=eu", "line 2 of"),
        ):
            self.archive_file.write_text(text)
            result = run_command(DEPLOY_DIRECTORY / "kubernetes/make-secrets", self.temp_directory)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(error, result.stderr)

    def test_generates_all_secrets_except_worker_token(self):
        self.assertNotIn("previous-token", self.generate_secrets()["stagger-server"])
        (self.temp_directory / "admin.token").rename(self.temp_directory / "previous.token")
        secrets = self.generate_secrets() | {"stagger-worker": {"token": ""}}
        for pod in map(self.load_pod_spec, ("servers.yaml", "workers.yaml", "nats.yaml")):
            for variable in pod["containers"][0].get("env", []):
                if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
                    self.assertIn(reference["key"], secrets[reference["name"]])
            for volume in pod["volumes"]:
                if "secret" in volume:
                    self.assertIn(volume["secret"]["secretName"], secrets)

    def test_second_run_renews_only_certificates(self):
        first, second = self.generate_secrets(), self.generate_secrets()
        changed_keys = {key for name, data in first.items() for key in data if data[key] != second[name][key]}
        self.assertEqual(changed_keys, {"tls.crt", "tls.key"})
        arguments = " ".join(self.load_pod_spec("servers.yaml")["containers"][0]["args"])
        for peer in re.findall(r"--peers=\d=([^:]+)", arguments):
            ca_certificate, certificate = self.temp_directory / "ca.crt", self.temp_directory / "stagger.crt"
            run_checked("openssl", "verify", "-CAfile", ca_certificate, "-verify_hostname", peer, certificate)


class ReleaseTest(DeploymentTestCase):
    def test_release_archive_runs_examples_outside_checkout(self):
        # Use the fastest gzip level, because the debug binary is large.
        archive = run_checked(
            PROJECT_DIRECTORY / "scripts/release",
            STAGGER_BINARY=STAGGER_BINARY,
            DIST=str(self.temp_directory),
            GZIP="-1",
        ).strip()
        with open(archive, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        self.assertEqual(pathlib.Path(f"{archive}.sha256").read_text().split(), [digest, os.path.basename(archive)])

        run_checked("tar", "-xf", archive, "-C", self.temp_directory)
        root = pathlib.Path(archive.removesuffix(".tar.gz"))
        for name in ("LICENSE-MIT", "LICENSE-APACHE", "README.md", "docs/deploy.md", "deploy/nats/nats.conf"):
            self.assertTrue((root / name).is_file(), name)
        for name in ("stagger.bash", "_stagger", "stagger.fish"):
            self.assertIn("stagger", (root / "completions" / name).read_text())
        self.assertIn("jobs", json.loads((root / "job-file.schema.json").read_text())["properties"])

        command = ["./stagger", "up", "examples", "--listen", f"{HOST}:7410"]
        variables = {
            "HOME": str(self.temp_directory),
            "TMPDIR": str(self.temp_directory),
            "STAGGER_URL": f"http://{HOST}:7410",
        }
        server_process = self.enterContext(
            subprocess.Popen(command, cwd=root, env=BASE_ENVIRONMENT | variables, stdout=subprocess.DEVNULL)
        )
        self.addCleanup(server_process.terminate)
        deadline = time.monotonic() + 120
        while "sales.daily" not in run_command(root / "stagger", "jobs", **variables).stdout:
            self.assertIsNone(server_process.poll())
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.1)
        run_checked(root / "stagger", "trigger", "sales.daily", "--wait", **variables)


if __name__ == "__main__":
    unittest.main()
