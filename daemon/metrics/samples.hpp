// Gathering one scrape's samples, under labels whose values are bounded.
#pragma once

#include <prometheus/metric_family.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "text/text.hpp"

namespace tensorheap::metrics {

using Labels = std::vector<prometheus::ClientMetric::Label>;

inline constexpr std::size_t values_ever = 256;
inline constexpr std::size_t values_per_scrape = 32;
inline constexpr std::size_t values_per_stream = 8;
/// Stands for all values that are left out.
inline constexpr const char* other_values = "(other)";

/// Clients choose their own names, and a server keeps every series that it has ever seen. So only
/// so many values of each label are ever let out.
class LabelBudget {
 public:
  [[nodiscard]] bool admit(const std::string& label, const std::string& value) {
    auto& values = admitted_[label];
    if (values.size() < values_ever) values.insert(value);
    return values.contains(value);
  }

 private:
  std::map<std::string, std::set<std::string>> admitted_;
};

/// A sum over publishers or workers falls when one leaves. A server would take that for a new
/// start, and count all the rest again.
class RunningSums {
 public:
  /// For good, since a shared stream does not look like one while it has no publisher.
  void track(const std::string& name, const Labels& labels) { series_.try_emplace({name, labels}); }

  /// `sum`, and for a series that is tracked, all that it has fallen by.
  [[nodiscard]] double carried(const std::string& name, const Labels& labels, double sum) {
    const auto found = series_.find({name, labels});
    if (found == series_.end()) return sum;
    auto& [last, fallen] = found->second;
    fallen += std::max(0.0, std::exchange(last, sum) - sum);
    return fallen + sum;
  }

 private:
  std::map<std::pair<std::string, Labels>, std::pair<double, double>> series_;
};

/// Gathers samples. Those with the same name and labels add up.
class Samples {
 public:
  explicit Samples(RunningSums& sums) : sums_(sums) {}

  void gauge(const char* name, const char* help, const Labels& labels, auto value) {
    sample(name, help, prometheus::MetricType::Gauge, labels).gauge.value +=
        static_cast<double>(value);
  }
  void counter(const char* name, const char* help, const Labels& labels, std::uint64_t value) {
    sample(name, help, prometheus::MetricType::Counter, labels).counter.value +=
        static_cast<double>(value);
  }
  /// A counter whose parts come and go. The labels must have been admitted.
  void running_sum(const char* name, const char* help, const Labels& labels, std::uint64_t value) {
    counter(name, help, labels, value);
    sums_.track(name, labels);
  }
  /// A gauge of which the greatest counts.
  void worst(const char* name, const char* help, const Labels& labels, double value) {
    double& held = sample(name, help, prometheus::MetricType::Gauge, labels).gauge.value;
    held = std::max(held, value);
  }

  [[nodiscard]] std::vector<prometheus::MetricFamily> families() && {
    std::vector<prometheus::MetricFamily> all;
    all.reserve(families_.size());
    for (auto& [name, family] : families_) {
      for (prometheus::ClientMetric& metric : family.metric) {
        metric.counter.value = sums_.carried(name, metric.label, metric.counter.value);
      }
      all.push_back(std::move(family));
    }
    return all;
  }

 private:
  prometheus::ClientMetric& sample(const char* name, const char* help, prometheus::MetricType type,
                                   const Labels& labels) {
    auto& family = families_[name];
    if (family.name.empty()) family = {concat("tensorheap_", name), help, type};
    const auto found = std::ranges::find(family.metric, labels, &prometheus::ClientMetric::label);
    if (found != family.metric.end()) return *found;
    return family.metric.emplace_back(prometheus::ClientMetric{.label = labels});
  }

  std::map<std::string, prometheus::MetricFamily> families_;
  RunningSums& sums_;
};

/// Chooses the values of one label for one scrape: the weightiest that the budget allows.
class LabelChoice {
 public:
  void weigh(const std::string& value, std::uint64_t weight) { weights_[value] += weight; }

  /// `scope` tells equal values apart that stand beside different labels.
  void choose(const std::string& label, std::size_t most, LabelBudget& budget,
              const std::string& scope = {}) {
    std::vector<std::pair<std::string, std::uint64_t>> ranked(weights_.begin(), weights_.end());
    std::ranges::sort(ranked, [](const auto& a, const auto& b) {
      return std::tie(b.second, a.first) < std::tie(a.second, b.first);
    });
    for (const auto& [value, weight] : ranked) {
      if (chosen_.size() < most && budget.admit(label, concat(scope, '\n', value)))
        chosen_.insert(value);
    }
  }

  [[nodiscard]] bool has(const std::string& value) const { return chosen_.contains(value); }
  [[nodiscard]] std::string shown(const std::string& value) const {
    return has(value) ? printable(value) : other_values;
  }

 private:
  std::map<std::string, std::uint64_t> weights_;
  std::set<std::string> chosen_;
};

inline double in_seconds(std::uint64_t nanoseconds) {
  return static_cast<double>(nanoseconds) / 1e9;
}

}  // namespace tensorheap::metrics
