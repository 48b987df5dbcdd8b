# An autoscaling GPU cluster on AWS. It costs money until `ray down`. See docs/guides/cluster.md.
cluster_name: pcbias
max_workers: 8  # The cap on GPU machines. Raise the one under `gpu` with it.
idle_timeout_minutes: 5
upscaling_speed: 10

# Ray's own security group opens ssh, and nothing else, to the outside.
provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false  # Terminate machines, so that no disk is left to pay for.

auth:
  ssh_user: ubuntu

# Both images are Ubuntu 24.04, since Ray needs the same Python on every node.
head_node_type: head
available_node_types:
  head:  # On demand: it holds the data and the driver, and trains nothing.
    resources: {CPU: 0}
    max_workers: 0
    node_config:
      InstanceType: r6i.xlarge  # 4 vCPUs, 32 GiB
      ImageId: resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  gpu:
    resources: {CPU: 8, GPU: 1}
    min_workers: 0
    max_workers: 8
    node_config:
      InstanceType: g6.2xlarge  # One NVIDIA L4, 8 vCPUs, 32 GiB
      # pin_images.py turns this into the id of Amazon's newest such image. An ami- id works too.
      ImageId: "name:Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) ????????"
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3}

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
  - cloud-init status --wait || true
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install --yes python3-venv
  - PYTHON=/usr/bin/python3 bash ~/pcbias-src/infra/install.sh ~/pcbias-env cluster,encoders
  - grep -qs pcbias-env ~/.bashrc || echo 'export PATH=$HOME/pcbias-env/bin:$PATH PCBIAS_PRESET=paper' >> ~/.bashrc
head_setup_commands:
  # The default store is in a private bucket, which outlives the head. Or write store=s3://BUCKET/FOLDER.
  - >-
    store=$(python ~/pcbias-src/infra/make_bucket.py ~/ray_bootstrap_config.yaml)
    && sed -i '/^export PCBIAS_STORE=/d' ~/.bashrc && echo "export PCBIAS_STORE=$store" >> ~/.bashrc
    && echo "Results go to $store"
  # Whether or not it restarts Ray, `ray up` uploads this file afresh, so the images are pinned in both.
  - &pin python ~/pcbias-src/infra/pin_images.py ~/ray_bootstrap_config.yaml
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - *pin
  # With no URL, Ray can't report that its statistics are off.
  - >-
    ulimit -n 65536; RAY_free_objects_period_milliseconds=100
    RAY_USAGE_STATS_REPORT_URL= ray start --head --port=6379 --object-manager-port=8076
    --disable-usage-stats --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_free_objects_period_milliseconds=100
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
