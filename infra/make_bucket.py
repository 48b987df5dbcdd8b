"""Runs on the head: makes the account's private bucket for results, and prints the store in it.

The name follows from the account, the region and the cluster's name, so a new head finds the store
of the last one.
"""

import contextlib
import sys
from pathlib import Path

import boto3
import yaml

_BLOCKS = "BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"


def make_store(path: Path) -> str:
    config = yaml.safe_load(path.read_text())
    region = config["provider"]["region"]
    account = boto3.client("sts", region_name=region).get_caller_identity()["Account"]
    s3, bucket = boto3.client("s3", region_name=region), f"pcbias-{account}-{region}"
    # S3 refuses to be told of its default region.
    place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
    try:
        with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket=bucket, **({} if region == "us-east-1" else place))
        s3.put_public_access_block(
            Bucket=bucket,
            ExpectedBucketOwner=account,  # Buckets' names are shared by all accounts.
            PublicAccessBlockConfiguration=dict.fromkeys(_BLOCKS, True),
        )
    except s3.exceptions.ClientError as error:
        sys.exit(
            f"Couldn't set up the bucket {bucket}: {error}. Let the head's role do that, or name "
            "a bucket of your own in the cluster's file: store=s3://BUCKET/FOLDER."
        )
    return f"s3://{bucket}/{config['cluster_name']}"


if __name__ == "__main__":
    print(make_store(Path(sys.argv[1])))
