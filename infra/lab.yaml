# A lab's own machines. Change the addresses, the user and the key. See docs/guides/cluster.md.
cluster_name: pcbias-lab

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: researcher
  ssh_private_key: ~/.ssh/id_ed25519  # Ray copies it to the head, which logs in to the workers.

# Paths on the right are relative to where you run `ray up`: the root of the checkout. Ray hashes
# every file of a mount, excluded or not, so the checkout with its .venv is not one mount.
file_mounts:
  ~/pcbias-src/pcbias: pcbias
  ~/pcbias-src/analysis: analysis
  ~/pcbias-src/sweeps: sweeps
  ~/pcbias-src/infra: infra
  ~/pcbias-src/pyproject.toml: pyproject.toml
  ~/pcbias-src/README.md: README.md
rsync_exclude: ["**/__pycache__"]

# Every list of commands is given, because Ray's defaults install a nightly build.
initialization_commands: []
setup_commands:
  - bash ~/pcbias-src/infra/install.sh ~/pcbias-env cluster,encoders
  - grep -qs pcbias-env ~/.bashrc || echo 'export PATH=$HOME/pcbias-env/bin:$PATH PCBIAS_PRESET=paper' >> ~/.bashrc
  - grep -qs RAY_TMPDIR ~/.bashrc || echo 'export RAY_TMPDIR=/tmp/pcbias-user-$UID' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  # Ray lets everyone write in its folder, which holds the workers' code, so that goes in a private one.
  - &private >-
    mkdir -p -m 700 "$RAY_TMPDIR" && [ -O "$RAY_TMPDIR" ] && [ ! -L "$RAY_TMPDIR" ] && chmod 700 "$RAY_TMPDIR"
    || { echo "$RAY_TMPDIR isn't yours. Name another RAY_TMPDIR in ~/.bashrc." >&2; exit 1; }
  # The newer autoscaler never starts the workers of this provider. With no URL, Ray can't report
  # that its statistics are off.
  - >-
    RAY_free_objects_period_milliseconds=100
    RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL= ray start --head --port=6379
    --disable-usage-stats --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - *private
  - RAY_free_objects_period_milliseconds=100 ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
