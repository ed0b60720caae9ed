#include "exchange/messages.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "stoker/error.h"

namespace stoker {

Reading::Reading(std::span<const std::byte> message, int sender) : sender_(sender) {
  if ((message.size() | reinterpret_cast<uintptr_t>(message.data())) % sizeof(Word) != 0) {
    reject("is not made of whole words");
  }
  rest_ = {reinterpret_cast<const Word*>(message.data()), message.size() / sizeof(Word)};
}

const Word* Reading::take(int64_t count, int64_t words) {
  if (!in_range(count, std::ssize(rest_) / words + 1)) reject("ends too soon");
  return std::exchange(rest_, rest_.subspan(count * words)).data();
}

int64_t Reading::number() {
  const Word* at = take(kAnyNumber.words());
  return kAnyNumber.read(at);
}

void Reading::finish() const {
  if (!rest_.empty()) reject("is too long");
}

void Reading::reject(const char* fault) const {
  throw InputError(concat("a message from rank ", sender_, " ", fault,
                          "; give all ranks the same release of Stoker, and check their parts "
                          "with `stoker info --verify`"));
}

Outbox::Outbox(Peers& peers) : peers_(peers) {
  while (std::ssize(messages_) < peers.size) messages_.emplace_back(*peers.pool);
}

std::vector<Reading> Outbox::send() {
  std::vector<int64_t> sizes;
  sizes.reserve(messages_.size());
  for (const Words& message : messages_) sizes.push_back(message.size() * int64_t{sizeof(Word)});
  Buffer sent = peers_.pool->acquire(std::reduce(sizes.begin(), sizes.end()));
  Word* at = sent.as<Word>().data();
  for (Words& message : messages_) {
    at = std::ranges::copy(message.from(0), at).out;
    message.resize(0);
  }
  return exchange(peers_, std::move(sent), sizes);
}

std::vector<Reading> exchange(Peers& peers, Buffer sent, std::span<const int64_t> sizes) {
  const Peers::Messages messages = peers.exchange(std::move(sent), sizes);
  STOKER_ASSERT(std::ssize(messages) == peers.size);
  std::vector<Reading> readings;
  readings.reserve(messages.size());
  for (int rank = 0; rank < peers.size; ++rank) readings.emplace_back(messages[rank], rank);
  return readings;
}

}  // namespace stoker
