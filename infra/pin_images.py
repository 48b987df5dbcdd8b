"""Runs on the head: turns each `ImageId: "name:PATTERN"` into Amazon's newest matching image.

The head launches the workers, and the role that Ray gives it may describe images but not read SSM
parameters. Pinning also keeps every worker on one image for as long as the cluster lives.
"""

import json
import sys
from pathlib import Path

import boto3
import yaml


def pin(path: Path) -> None:
    config = yaml.safe_load(path.read_text())
    region = config["provider"]["region"]
    for kind in config["available_node_types"].values():
        scheme, _, pattern = kind["node_config"]["ImageId"].partition(":")
        if scheme == "name":
            found = boto3.client("ec2", region_name=region).describe_images(
                Owners=["amazon"], Filters=[{"Name": "name", "Values": [pattern]}]
            )
            if not found["Images"]:
                sys.exit(f"Amazon has no image named {pattern!r} in {region}. Give an ami- id.")
            newest = max(found["Images"], key=lambda image: image["CreationDate"])
            kind["node_config"]["ImageId"] = newest["ImageId"]
    path.write_text(json.dumps(config))


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
