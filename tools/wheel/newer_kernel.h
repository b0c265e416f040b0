// Goes before every file of a wheel. It has what Linux has gained since glibc 2.28, whose headers
// the wheels are built with. Without it, code that asks `#if defined(...)` would quietly do less.
#pragma once

#define F_SEAL_FUTURE_WRITE 0x0010
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#define MADV_COLLAPSE 25

#define SYS_close_range __NR_close_range
#define SYS_futex_waitv __NR_futex_waitv
#define SYS_pidfd_open __NR_pidfd_open
#define SYS_pidfd_send_signal __NR_pidfd_send_signal
