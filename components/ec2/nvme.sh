#!/bin/bash
# Joins the instance's NVMe disks, if it has any, and mounts them. Usage: nvme.sh docker|scratch
set -euo pipefail
shopt -s nullglob

use=$1
if [[ $use == docker ]]; then
    folder=/var/lib/docker
else
    # Containers mount this folder whether or not a disk is behind it, and may run as any user.
    folder=/mnt/scratch
    install -d -m 1777 "$folder"
fi

# Numbering varies and EBS volumes are NVMe too, so go by model name. Each disk has several links.
mapfile -t disks < <(
    for link in /dev/disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_*; do
        [[ $link == *-part[0-9]* ]] || realpath "$link"
    done | sort -u
)
if ((${#disks[@]} == 0)); then
    echo "rankyard: no instance NVMe, so $folder stays on the root volume"
    exit 0
fi
for disk in "${disks[@]}"; do
    if [[ -n $(lsblk --noheadings --output MOUNTPOINT "$disk" | tr -d '[:space:]') ]]; then
        echo "rankyard: $disk is mounted already, so the disks are left as they are"
        exit 0
    fi
done

device=${disks[0]}
if ((${#disks[@]} > 1)); then
    if command -v mdadm >/dev/null || yum install -y mdadm; then
        device=/dev/md/rankyard
        mdadm --create "$device" --run --level=0 --raid-devices=${#disks[@]} "${disks[@]}"
    else
        echo "rankyard: cannot install mdadm, so only one of ${#disks[@]} disks is used" >&2
    fi
fi
# -K: the disks arrive trimmed, and trimming terabytes again takes minutes.
mkfs.xfs -f -K -L rankyard "$device"

if [[ $use == docker ]]; then
    # The ECS agent waits for this script, so a start that blocks would never return.
    trap 'systemctl start --no-block docker.service ecs.service' EXIT
    systemctl stop docker.socket docker.service
    # Keep the images that came with the AMI.
    mkdir -p "$folder" /mnt/rankyard-new
    mount "$device" /mnt/rankyard-new
    cp -a "$folder/." /mnt/rankyard-new
    umount /mnt/rankyard-new
    rmdir /mnt/rankyard-new
fi
mount -o noatime "$device" "$folder"
[[ $use == docker ]] || chmod 1777 "$folder"
# By label, as an array may come back from a reboot under another name.
echo "LABEL=rankyard $folder xfs noatime,nofail,x-systemd.before=docker.service 0 0" >>/etc/fstab
echo "rankyard: $folder is on $device"
