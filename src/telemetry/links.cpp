#include "telemetry/links.h"

#include <algorithm>
#include <array>
#include <span>

namespace stoker::telemetry {
namespace {

constexpr double kMegabytesPerKibibyte = 1024 / 1e6;

constexpr std::array kLinkFields{nvml::kFieldLinkSpeed,   nvml::kFieldCommonLinkSpeed,
                                 nvml::kFieldLinkTx,      nvml::kFieldLinkRx,
                                 nvml::kFieldLinkReplays, nvml::kFieldLinkRecoveries,
                                 nvml::kFieldLinkCrc,     nvml::kFieldLinkRecoveryEvents};

// Stays unknown until some term is known.
void add(std::optional<double>& sum, std::optional<double> term) {
  if (term) sum = sum.value_or(0) + *term;
}

Peer peer_of(const Driver& driver, nvml::Device from, nvml::Device to, unsigned index) {
  // NVML counts the distance in tens, from the same board to another CPU socket.
  static constexpr std::array kDistances{"PIX", "PIX", "PXB", "PHB", "NODE", "SYS"};
  Peer peer;
  peer.index = static_cast<int>(index);
  if (ask(driver.peer_status, from, to, nvml::kPeerNvLink) == nvml::kPeerOk) {
    peer.path = "NVLink";
  } else if (const auto level = ask(driver.common_ancestor, from, to)) {
    peer.path = kDistances[std::min<std::size_t>(*level / 10, kDistances.size() - 1)];
  }
  const auto status = ask(driver.peer_status, from, to, nvml::kPeerRead);
  if (status && status != nvml::kPeerUnknown) peer.access = status == nvml::kPeerOk;
  return peer;
}

}  // namespace

NvLinkProbe::NvLinkProbe(const Driver& driver, nvml::Device device)
    : driver_(driver), device_(device) {
  for (unsigned index = 0; index < nvml::kMaxNvLinks; ++index) {
    if (ask(driver.nvlink_state, device, index)) links_.push_back({index, {}, {}});
  }
}

void NvLinkProbe::read(Gpu& gpu) {
  if (links_.empty()) return;
  std::vector<nvml::FieldValue> fields;
  for (const Link& link : links_) {
    for (const unsigned field : kLinkFields) fields.push_back(field_request(field, link.index));
  }
  fill_fields(driver_, device_, fields);

  std::optional<double> tx, rx, errors;
  for (std::size_t i = 0; i < links_.size(); ++i) {
    const auto answers = std::span(fields).subspan(i * kLinkFields.size(), kLinkFields.size());
    const auto answer = [&](unsigned field) {
      return number_in(answers[std::ranges::find(kLinkFields, field) - kLinkFields.begin()]);
    };
    NvLink& link = gpu.nvlinks.emplace_back();
    link.index = static_cast<int>(links_[i].index);
    link.active = ask(driver_.nvlink_state, device_, links_[i].index) == 1U;
    if (link.active) link.speed = answer(nvml::kFieldLinkSpeed);
    if (link.active && !link.speed) link.speed = answer(nvml::kFieldCommonLinkSpeed);
    link.tx = scaled(links_[i].tx.update(answer(nvml::kFieldLinkTx)), kMegabytesPerKibibyte);
    link.rx = scaled(links_[i].rx.update(answer(nvml::kFieldLinkRx)), kMegabytesPerKibibyte);
    add(link.errors, answer(nvml::kFieldLinkReplays));
    add(link.errors, answer(nvml::kFieldLinkRecoveries));
    add(link.errors, answer(nvml::kFieldLinkCrc));
    if (!link.errors) link.errors = answer(nvml::kFieldLinkRecoveryEvents);
    add(tx, link.tx);
    add(rx, link.rx);
    add(errors, link.errors);
  }
  gpu.values.set(Metric::kNvLinksActive, std::ranges::count_if(gpu.nvlinks, &NvLink::active));
  gpu.values.set(Metric::kNvLinkTx, tx);
  gpu.values.set(Metric::kNvLinkRx, rx);
  gpu.values.set(Metric::kNvLinkErrors, errors);
}

std::vector<std::vector<Peer>> read_topology(const Driver& driver) {
  std::vector<nvml::Device> devices(driver.device_count);
  for (unsigned i = 0; i < devices.size(); ++i) {
    devices[i] = ask<nvml::Device>(driver.device, i).value_or(nullptr);
  }
  std::vector<std::vector<Peer>> peers(devices.size());
  for (unsigned from = 0; from < devices.size(); ++from) {
    for (unsigned to = 0; to < devices.size(); ++to) {
      if (from == to || devices[from] == nullptr || devices[to] == nullptr) continue;
      peers[from].push_back(peer_of(driver, devices[from], devices[to], to));
    }
  }
  return peers;
}

}  // namespace stoker::telemetry
