// ClientPage::unread_shares, by which the publishers of one user divide the descriptors that the
// kernel lets that user have unread.
//
// The kernel compares the user's total with the limit on open files of whichever process sends
// next. So all have to stay within the lowest limit among them, and a process with a higher limit
// is told of that many times more shares.
#pragma once

#include "ledger/ledger.hpp"

namespace tensorheap::daemon {

/// Writes it in the pages of all of a user's clients.
void post_unread_shares(Ledger& ledger, uid_t uid);

}  // namespace tensorheap::daemon
