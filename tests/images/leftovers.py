import subprocess


def remove_images(*repositories):
    """Drop the tags that a test made. The layers stay, as other tests may be building on them."""
    for repository in repositories:
        listing = ["docker", "image", "ls", "--format={{.Repository}}:{{.Tag}}", repository]
        if names := subprocess.run(listing, capture_output=True, text=True).stdout.split():
            subprocess.run(["docker", "image", "rm", "--no-prune", *names], capture_output=True)
