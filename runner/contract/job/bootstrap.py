"""What a container runs first, as `python3 -c THIS FORMAT SPEC_ADDRESS SPEC_SHA256`.

The spec is JSON with `code: {address, sha256}`, a tar.gz of rankyard, and `module`, which is run with the spec's path.
"""

import hashlib
import io
import json
import os
import sys
import tarfile
import tempfile

FORMAT = "1"
RETRY_EXIT_CODE = 75  # The one exit of the main node that asks for another attempt.


def fetch(address: str, sha256: str) -> bytes:
    try:
        import boto3
        from botocore.exceptions import HTTPClientError, IncompleteReadError
    except ImportError:
        sys.exit("rankyard: this image has no boto3. Add `pip install boto3` to its Dockerfile.")
    bucket, _, key = address[len("s3://") :].partition("/")
    for tries_left in (2, 1, 0):  # boto3 does not try again once it has begun to read the body.
        try:
            content: bytes = boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()
            break
        except Exception as error:
            is_cut_off = isinstance(error, (HTTPClientError, IncompleteReadError))
            if not (is_cut_off and tries_left):
                advice = "Check the role, and the subnet's route to S3."
                print(f"rankyard: cannot read {address}: {error}. {advice}", file=sys.stderr)
                status = (getattr(error, "response", None) or {}).get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
                sys.exit(RETRY_EXIT_CODE if is_cut_off or status >= 500 else 1)
    if hashlib.sha256(content).hexdigest() != sha256:
        sys.exit(f"rankyard: {address} does not have the expected hash. Delete it, and submit again.")
    return content


def main(version: str, address: str, sha256: str) -> None:
    if sys.version_info < (3, 10):  # noqa: UP036 - the image's Python is not ours to choose
        sys.exit("rankyard: this image's Python is older than 3.10. Use a newer base image.")
    if version != FORMAT:
        sys.exit(f"rankyard: bootstrap format {version} is not known here. Upgrade rankyard.")
    content = fetch(address, sha256)
    spec = json.loads(content)
    # The same path on every node, as mpirun names one program for all of them.
    folder = os.path.join(tempfile.gettempdir(), "rankyard-" + sha256[:12])
    with tarfile.open(fileobj=io.BytesIO(fetch(**spec["code"]))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    path = os.path.join(folder, "spec.json")
    with open(path, "wb") as file:
        file.write(content)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    os.execv(sys.executable, [sys.executable, "-m", spec["module"], path])


if __name__ == "__main__":
    main(*sys.argv[1:])
