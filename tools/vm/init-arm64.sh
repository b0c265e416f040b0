#!/bin/sh
# The arm64 guest's first process. It runs /job in the checkout, and prints its exit status.
set -e
/bin/busybox --install -s /bin

for module in /*.ko; do
  case $module in
    *-vivid.ko) insmod "$module" n_devs=2 multiplanar=1,2 node_types=1,1 ;;
    *) insmod "$module" ;;
  esac
done

mkdir -p /proc /sys /run /tmp /system
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t debugfs debugfs /sys/kernel/debug
mount -t devtmpfs devtmpfs /dev
mkdir -m 1777 /run/tmp

# The programs find their libraries by the checkout's path.
checkout=$(cat /checkout-path)
mkdir -p "$checkout"
options=ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144
mount -t 9p -o $options system /system
mount -t 9p -o $options checkout "$checkout"
ln -s /system/usr /usr
if [ -d /system/lib ]; then ln -s /system/lib /lib; else ln -s /usr/lib /lib; fi

cd "$checkout"
status=0
sh /job < /dev/null || status=$?
echo "the job ended with status $status"
# Setting a port's mode waits until it has sent everything.
stty raw
reboot -f
