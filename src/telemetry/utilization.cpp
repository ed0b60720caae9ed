#include "telemetry/utilization.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "telemetry/rate.h"

namespace stoker::telemetry {
namespace {

constexpr double kFirstWindow = 2;      // seconds that the first reading looks back
constexpr double kShortestGpm = 0.101;  // seconds that GPM needs between two samples

constexpr std::array<std::pair<unsigned, Metric>, 5> kActivities{{
    {nvml::kGpmGraphics, Metric::kGraphicsActivity},
    {nvml::kGpmSm, Metric::kSmActivity},
    {nvml::kGpmOccupancy, Metric::kOccupancy},
    {nvml::kGpmTensor, Metric::kTensorActivity},
    {nvml::kGpmDram, Metric::kDramActivity},
}};

}  // namespace

std::optional<double> SampleBuffer::mean(const Driver& driver, nvml::Device device, double window) {
  const auto ago = [now = epoch_seconds()](double seconds) {
    return static_cast<std::uint64_t>((now - seconds) * 1e6);
  };
  const std::uint64_t since =
      last_seen_ == 0 ? ago(std::max(window, kFirstWindow)) : std::min(last_seen_, ago(window));

  nvml::ValueType type{};
  unsigned count = 0;
  if (driver.samples(device, kind_, since, &type, &count, nullptr) != nvml::kSuccess) return {};
  samples_.resize(count + 1);  // one more may arrive between the calls
  count = static_cast<unsigned>(samples_.size());
  if (driver.samples(device, kind_, since, &type, &count, samples_.data()) != nvml::kSuccess) {
    return {};
  }

  double sum = 0;
  int used = 0;
  for (const auto& sample : std::span(samples_).first(std::min<size_t>(count, samples_.size()))) {
    if (sample.microseconds <= since) continue;
    last_seen_ = std::max(last_seen_, sample.microseconds);
    sum += number_in(type, sample.bits);
    ++used;
  }
  return used > 0 ? std::optional(sum / used) : std::nullopt;
}

ActivityProbe::ActivityProbe(const Driver& driver, nvml::Device device,
                             std::optional<unsigned> gpu_instance)
    : driver_(driver), device_(device), gpu_instance_(gpu_instance) {
  nvml::GpmSupport support{.version = 1, .supported = 0};
  if (driver.gpm_support(device, &support) != nvml::kSuccess || support.supported == 0) return;
  before_ = ask<nvml::GpmSample>(driver.gpm_allocate).value_or(nullptr);
  after_ = ask<nvml::GpmSample>(driver.gpm_allocate).value_or(nullptr);
}

ActivityProbe::~ActivityProbe() {
  for (nvml::GpmSample sample : {before_, after_}) {
    if (sample != nullptr) driver_.gpm_free(sample);
  }
}

void ActivityProbe::read(Values& values) {
  if (before_ == nullptr || after_ == nullptr) return;
  if (!sampled_at_ || steady_seconds() - *sampled_at_ >= kShortestGpm) {
    const nvml::Status status = gpu_instance_
                                    ? driver_.gpm_mig_sample(device_, *gpu_instance_, after_)
                                    : driver_.gpm_sample(device_, after_);
    activity_ = {};
    if (status == nvml::kSuccess && sampled_at_) compare();
    sampled_at_ = status == nvml::kSuccess ? std::optional(steady_seconds()) : std::nullopt;
    std::swap(before_, after_);
  }
  for (std::size_t i = 0; i < kActivities.size(); ++i) {
    values.set(kActivities[i].second, activity_[i]);
  }
}

void ActivityProbe::compare() {
  const auto query = std::make_unique<nvml::GpmQuery>();
  query->version = 1;
  query->count = kActivities.size();
  query->before = before_;
  query->after = after_;
  for (std::size_t i = 0; i < kActivities.size(); ++i) query->metrics[i].id = kActivities[i].first;
  if (driver_.gpm_metrics(query.get()) != nvml::kSuccess) return;
  for (std::size_t i = 0; i < kActivities.size(); ++i) {
    if (query->metrics[i].status == nvml::kSuccess) activity_[i] = query->metrics[i].value;
  }
}

}  // namespace stoker::telemetry
