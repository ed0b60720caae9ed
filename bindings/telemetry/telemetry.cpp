#include "stoker/telemetry.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cmath>

#include "arrays.h"
#include "stoker/telemetry_log.h"

namespace stoker::telemetry {
namespace {

using namespace nb::literals;

// Readings cross as plain data, with the keys of the classes in stoker/monitor/readings.py.
template <class T>
nb::object plain(const T& value) {
  return nb::cast(value);
}
template <class T>
nb::object plain(const std::optional<T>& value);
template <class T>
nb::object plain(const std::vector<T>& items);

template <class... Members>
nb::object record(const Members&... members) {
  return nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(Members(members)...);
}

template <>
nb::object plain(const std::string& bytes) {
  return nb::steal(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

template <>
nb::object plain(const Values& values) {
  nb::dict known;
  for (std::size_t i = 0; i < kMetricNames.size(); ++i) {
    const double value = values.row()[i];
    if (std::isfinite(value)) known[nb::cast(kMetricNames[i].name)] = std::round(value * 100) / 100;
  }
  return known;
}

template <>
nb::object plain(const Details& details) {
  nb::dict known;
  for (const auto& [name, value] : details) {
    known[name.c_str()] = std::visit([](const auto& held) { return plain(held); }, value);
  }
  return known;
}

#define MEMBER(name) (#name##_a = plain(it.name))

template <>
nb::object plain(const Process& it) {
  return record(MEMBER(pid), MEMBER(compute), MEMBER(gpu_instance), MEMBER(gpu_memory),
                MEMBER(username), MEMBER(arguments), MEMBER(cpu_percent), MEMBER(resident_bytes));
}

template <>
nb::object plain(const MigDevice& it) {
  return record(MEMBER(index), MEMBER(gpu_instance), MEMBER(compute_instance), MEMBER(uuid),
                MEMBER(profile), MEMBER(values));
}

template <>
nb::object plain(const NvLink& it) {
  return record(MEMBER(index), MEMBER(active), MEMBER(speed), MEMBER(tx), MEMBER(rx),
                MEMBER(errors));
}

template <>
nb::object plain(const Peer& it) {
  return record(MEMBER(index), MEMBER(path), MEMBER(access));
}

template <>
nb::object plain(const Gpu& it) {
  return record(MEMBER(index), MEMBER(name), MEMBER(uuid), MEMBER(bus_id), MEMBER(minor),
                MEMBER(error), MEMBER(last_fault), MEMBER(mig_enabled), MEMBER(licensed),
                MEMBER(values), MEMBER(processes), MEMBER(mig_devices), MEMBER(nvlinks),
                MEMBER(peers), MEMBER(details));
}

template <>
nb::object plain(const Host& it) {
  return record(MEMBER(values), MEMBER(core_percent), MEMBER(job));
}

template <>
nb::object plain(const DriverState& state) {
  constexpr std::array kNames{"ready", "absent", "mismatch", "denied", "hung", "failed"};
  return nb::str(kNames.at(static_cast<std::size_t>(state)));
}

template <>
nb::object plain(const Snapshot& it) {
  return record(MEMBER(sequence), MEMBER(time), MEMBER(driver_state), MEMBER(driver_version),
                MEMBER(cuda_version), MEMBER(gpus), MEMBER(host));
}

#undef MEMBER

template <class T>
nb::object plain(const std::optional<T>& value) {
  return value ? plain(*value) : nb::none();
}

template <class T>
nb::object plain(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(plain(item));
  return list;
}

template <class T>
nb::object array_of(std::vector<T>&& numbers) {
  auto* const owned = new std::vector<T>(std::move(numbers));
  const nb::capsule owner(owned,
                          [](void* held) noexcept { delete static_cast<std::vector<T>*>(held); });
  return nb::cast(nb::ndarray<nb::numpy, T>(owned->data(), {owned->size()}, owner));
}

nb::list arrays_of(std::vector<Series> all) {
  nb::list list;
  for (Series& series : all) {
    nb::list columns;
    for (auto& column : series.columns) {
      columns.append(column.empty() ? nb::none() : array_of(std::move(column)));
    }
    list.append(nb::make_tuple(series.device, array_of(std::move(series.time)), columns));
  }
  return list;
}

void bind_sampler(nb::module_& m) {
  nb::class_<Sampler>(m, "Sampler")
      .def(
          "__init__",
          [](Sampler* self, double interval, double window, bool details) {
            new (self) Sampler({.interval = interval, .window = window, .details = details});
          },
          "interval"_a, "window"_a, "details"_a)
      .def("wait",
           [](const Sampler& self, std::uint64_t after, double seconds) {
             return plain([&] {
               const nb::gil_scoped_release unlocked;
               return self.wait(after, seconds);
             }());
           })
      .def("follow", &Sampler::follow)
      .def("history", [](const Sampler& self) { return arrays_of(self.history()); })
      .def("drain_rows", &Sampler::drain_rows)
      .def("stop", &Sampler::stop, nb::call_guard<nb::gil_scoped_release>());
}

void bind_log(nb::module_& m) {
  using Column = std::optional<std::size_t>;
  m.def("parse_value", &parse_value);
  nb::class_<Remark>(m, "Remark")
      .def_ro("text", &Remark::text)
      .def_ro("first_line", &Remark::first_line)
      .def_ro("last_line", &Remark::last_line)
      .def_ro("first_row", &Remark::first_row);
  nb::class_<LogText>(m, "LogText")
      .def_ro("first_line", &LogText::first_line)
      .def_ro("last_line", &LogText::last_line)
      .def_ro("last_cells", &LogText::last_cells)
      .def_ro("words", &LogText::words);
  nb::class_<LogReader>(m, "LogReader")
      .def(
          "__init__",
          [](LogReader* self, char delimiter, std::vector<std::string> names, std::string header,
             Column time, Column device, std::vector<std::size_t> values) {
            new (self) LogReader(
                {delimiter, std::move(names), std::move(header), time, device, std::move(values)});
          },
          "delimiter"_a, "names"_a, "header"_a, "time"_a.none(), "device"_a.none(), "values"_a)
      .def("feed", &LogReader::feed)
      .def("finish", [](LogReader& self) {
        Log log = self.finish();
        return record("series"_a = arrays_of(std::move(log.series)), "texts"_a = log.texts,
                      "messages"_a = log.messages, "last_comment"_a = log.last_comment,
                      "headers"_a = log.headers, "skipped"_a = log.skipped,
                      "first_skipped"_a = log.first_skipped);
      });
}

}  // namespace
}  // namespace stoker::telemetry

NB_MODULE(telemetry, m) {
  using namespace stoker::telemetry;
  stoker::bindings::translate_errors();
  nb::dict units;
  for (const auto& [name, unit] : kMetricNames) units[nb::cast(name)] = unit;
  m.attr("UNITS") = units;
  bind_sampler(m);
  bind_log(m);
}
