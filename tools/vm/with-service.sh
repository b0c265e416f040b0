#!/usr/bin/env bash
# with-service.sh COMMAND...: in the guest, installs tensorheap as an operator would, starts a real
# systemd with the sockets listening, and runs COMMAND beside it.
set -euo pipefail
[ -n "${TENSORHEAP_VM:-}" ] || { echo "this changes the system, so it runs only in the guest" >&2 && exit 1; }

if [ $$ = 1 ]; then
  # This systemd knows none of the host's units but the journal's.
  export SYSTEMD_UNIT_PATH=/run/systemd/system:/usr/local/lib/systemd/system
  export SYSTEMD_GENERATOR_PATH=/nonexistent container=tensorheap-test
  exec /lib/systemd/systemd --unit=sockets.target --log-target=journal-or-kmsg
fi

rm -rf /etc/tensorheap /var/log/journal
cmake --install build/release --component daemon --prefix /usr/local > /dev/null
systemd-sysusers /usr/local/lib/sysusers.d/tensorheap.conf 2> /dev/null
systemd-tmpfiles --create /usr/local/lib/tmpfiles.d/tensorheap.conf

units=/run/systemd/system
mkdir -p "$units"
cp /lib/systemd/system/systemd-journald.{service,socket} "$units"
for target in sysinit basic shutdown; do printf '[Unit]\nDefaultDependencies=no\n' > "$units/$target.target"; done
printf '[Unit]\nWants=tensorheapd.socket systemd-journald.service\n' > "$units/sockets.target"

unshare --pid --fork --mount-proc bash "$0" > /dev/null 2>&1 &
for ((tries = 0; tries < 600; tries++)); do
  [ ! -S /run/tensorheap/api.sock ] || break
  sleep 0.1
done
exec nsenter --target "$(pgrep --parent $!)" --pid --mount --wd="$PWD" "$@"
