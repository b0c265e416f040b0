// The whole C++ client. Start with connect(), in client.hpp.
//
// Handles are move-only, and give back what they hold when they are destroyed. Nothing throws but
// std::bad_alloc. Any thread may use a Client, Publisher or Subscriber at any time; a Buffer or a
// frame may be read from several threads, but not while it is being released, sent or moved.
// In the child of a fork(), inherited handles are inert: they fail with Code::forked.
#pragma once

#include "tensorheap/buffer.hpp"
#include "tensorheap/client.hpp"
#include "tensorheap/color.hpp"
#include "tensorheap/layout.hpp"
#include "tensorheap/needs.hpp"
#include "tensorheap/publisher.hpp"
#include "tensorheap/result.hpp"
#include "tensorheap/service.hpp"
#include "tensorheap/subscriber.hpp"
