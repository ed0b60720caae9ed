// Messages between ranks, as 32-bit words. An id takes two only if its range needs them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/scratch.h"
#include "exchange/exchange.h"

namespace stoker {

using Word = uint32_t;
using Words = Scratch<Word>;

// How the numbers below some bound are written.
class Field {
 public:
  explicit constexpr Field(int64_t bound) : wide_(bound > int64_t{1} << 32) {}

  constexpr int64_t words() const { return wide_ ? 2 : 1; }

  // Both move `at` past the number.
  void write(Word*& at, int64_t value) const {
    *at++ = static_cast<Word>(value);
    if (wide_) *at++ = static_cast<Word>(value >> 32);
  }
  int64_t read(const Word*& at) const {
    uint64_t value = *at++;
    if (wide_) value |= uint64_t{*at++} << 32;
    return static_cast<int64_t>(value);
  }

  void append(Words& message, int64_t value) const {
    Word* at = message.extend(words());
    write(at, value);
  }

 private:
  bool wide_;
};

inline constexpr Field kAnyNumber(INT64_MAX);

// Reads what a rank has sent, and throws `InputError` rather than pass its end.
class Reading {
 public:
  Reading(std::span<const std::byte> message, int sender);

  int sender() const { return sender_; }

  // The next `count` records of `words` words each.
  const Word* take(int64_t count, int64_t words = 1);
  int64_t number();
  void finish() const;

  [[noreturn]] void reject(const char* fault) const;

 private:
  std::span<const Word> rest_;
  int sender_;
};

// A message for each rank.
class Outbox {
 public:
  explicit Outbox(Peers& peers);

  Words& to(int rank) { return messages_[rank]; }

  // Collective, and leaves the box empty. What came lasts until the next exchange.
  std::vector<Reading> send();

 private:
  Peers& peers_;
  std::vector<Words> messages_;
};

std::vector<Reading> exchange(Peers& peers, Buffer sent, std::span<const int64_t> sizes);

}  // namespace stoker
