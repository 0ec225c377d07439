#include "Handles.h"

using namespace distopt;

struct DistOptReport {
  Report report;
  /// The text that the last call gave out.
  std::string text;
};

DistOptError *distoptEstimate(const char *program, const char *programName,
                              const char *plan, const char *planName,
                              const char *backend, int watchesSignals,
                              DistOptReport **report) {
  return guarded([&] {
    given(report, "report");
    Compiler compiler = compilerFor(plan, planName,
                                    {.target = given(backend, "backend"),
                                     .showsProgress = 1,
                                     .watchesSignals = watchesSignals});
    *report = new DistOptReport{
        Report::of(compiler.estimate(sourceOf(program, programName)))};
  });
}

DistOptError *distoptBundleCreateReport(const DistOptBundle *bundle,
                                        DistOptReport **report) {
  return guarded([&] {
    given(report, "report");
    *report =
        new DistOptReport{Report::of(given(bundle, "bundle")->bundle.manifest)};
  });
}

DistOptError *distoptSessionCreateReport(DistOptSession *session,
                                         DistOptReport **report) {
  return guarded([&] {
    given(report, "report");
    *report = new DistOptReport{sessionOf(session).executable().report()};
  });
}

DistOptError *distoptExecutableCreateReport(DistOptExecutable *executable,
                                            DistOptReport **report) {
  return guarded([&] {
    given(report, "report");
    *report = new DistOptReport{executableOf(executable).report()};
  });
}

void distoptReportDestroy(DistOptReport *report) { delete report; }

DistOptError *distoptReportJson(DistOptReport *report, const char **json) {
  return guarded([&] {
    report->text = given(report, "report")->report.toJson();
    *given(json, "json") = report->text.c_str();
  });
}

DistOptError *distoptReportTable(DistOptReport *report, const char **text) {
  return guarded([&] {
    report->text = given(report, "report")->report.toTable();
    *given(text, "text") = report->text.c_str();
  });
}

DistOptError *distoptReportSave(const DistOptReport *report, const char *path) {
  return guarded(
      [&] { given(report, "report")->report.save(given(path, "path")); });
}

DistOptError *distoptReportSavePlan(const DistOptReport *report,
                                    const char *path) {
  return guarded(
      [&] { given(report, "report")->report.savePlan(given(path, "path")); });
}
