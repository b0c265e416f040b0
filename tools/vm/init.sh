#!/bin/sh
# The guest's first process. It runs /job on a writable overlay of the host's files. The job's
# output goes to the second serial port, and its exit status to the third.
set -e
/bin/busybox --install -s /bin

for module in /*.ko; do
  case $module in
    '/*.ko') ;;
    # The same parameters reach a built-in vivid through the kernel's command line.
    *-vivid.ko) insmod "$module" n_devs=2 multiplanar=1,2 node_types=1,1 ;;
    *) insmod "$module" ;;
  esac
done

mkdir /lower /changes /guest
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 files /lower
mount -t tmpfs tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work overlay /guest

job=$(cat /job)
cd /guest
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t debugfs debugfs sys/kernel/debug
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
ln -s /proc/self/fd dev/fd
mkdir -m 1777 run/tmp
# Mount namespaces, which systemd's sandbox uses, need the new root to be the real one.
mount --move . /

stty -F dev/ttyS1 raw
status=0
chroot . /bin/bash -o pipefail -c "{ $job; } 2>&1 | cat" < dev/null > dev/ttyS1 || status=$?
echo "$status" > dev/ttyS2
# Setting a port's mode waits until it has sent everything.
stty -F dev/ttyS1 raw
stty -F dev/ttyS2 raw
reboot -f
