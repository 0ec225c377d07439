#include "Loan.h"

#include "Crew.h"
#include "TensorTable.h"
#include "distopt/Support/Error.h"
#include "distopt/Support/Spelling.h"

namespace distopt {

/// Micro-batches do not change where a weight is.
static Mesh withoutTime(Mesh mesh) {
  if (!mesh.axes.empty() && mesh.axes.back().kind == AxisKind::Time)
    mesh.axes.pop_back();
  return mesh;
}

static bool areLaidOutAlike(const TensorInfo &left, const TensorInfo &right) {
  auto placeOf = [](const TensorInfo &tensor) {
    return std::tie(tensor.type, tensor.layout, tensor.mesh, tensor.stages,
                    tensor.offloaded);
  };
  return placeOf(left) == placeOf(right);
}

static bool fitsInArenas(const Manifest &own, const Manifest &lent) {
  auto arenaOf = [](const Manifest &manifest, int64_t rank) {
    return manifest.programAt(manifest.mesh.coordinatesOf(rank)).arenaBytes;
  };
  for (int64_t rank = 0; rank < own.mesh.numRanks(); ++rank)
    if (arenaOf(own, rank) > arenaOf(lent, rank))
      return false;
  return true;
}

Loan::Loan(Session &borrower, Session &lender, Session::Purpose purpose)
    : lender(lender), borrower(borrower), purpose(purpose) {
  Manifest &manifest = borrower.loaded.manifest;
  if (manifest.mesh.numRanks() != lender.manifest().mesh.numRanks())
    throw Error("the program has ", manifest.mesh.numRanks(),
                " ranks, but the one whose weights it is to use has ",
                lender.manifest().mesh.numRanks());
  manifest.borrowsArena = fitsInArenas(manifest, lender.manifest());

  bool evaluates = purpose == Session::Purpose::Evaluation;
  for (TensorInfo &own : manifest.tensors) {
    own.borrowedFrom.reset();
    if (!isKept(own.role) && own.role != Role::Setting)
      continue;
    if (evaluates && own.written && own.role == Role::Parameter)
      throw Error("a program that evaluates cannot have an optimizer, but this "
                  "one updates ",
                  inQuotes(own.name));
    const TensorInfo *lent = lender.table->find(own.name);
    if (!lent && own.copyOf)
      lent = lender.table->find(*own.copyOf);
    if (lent)
      share(own, *lent);
    else if (own.written && !evaluates)
      throw Error("the program updates ", inQuotes(own.name),
                  ", which the one whose weights it is to use lacks");
  }
}

void Loan::share(TensorInfo &own, const TensorInfo &lent) {
  if (own.layout.shape() != lent.layout.shape() ||
      (own.type != lent.type && !(isFloat(own.type) && isFloat(lent.type))))
    throw Error(inQuotes(own.name), " has another shape or type than in the "
                                    "program whose weights are to be used");
  counterparts[&own] = &lent;
  used.push_back(&lent);
  if (!areLaidOutAlike(own, lent) || (own.written && !keepsChangesTo(own)) ||
      withoutTime(borrower.manifest().mesh) !=
          withoutTime(lender.manifest().mesh)) {
    mirrors.push_back({&own, &lent});
    return;
  }
  own.borrowedFrom = &lent - lender.manifest().tensors.data();
  if (own.written)
    changed.push_back(&lent);
}

bool Loan::keepsChangesTo(const TensorInfo &own) const {
  return purpose == Session::Purpose::Training || own.role != Role::State;
}

void Loan::begin() {
  borrower.crew->failWith(*lender.crew);
  for (const auto &[own, lent] : counterparts)
    borrower.table->takeIfUnset(*own);
}

const TensorInfo *Loan::counterpartOf(const TensorInfo &own) const {
  auto found = counterparts.find(&own);
  return found == counterparts.end() ? nullptr : found->second;
}

void Loan::copy(Session &from, const TensorInfo &source, Session &to,
                const TensorInfo &target) {
  HostTensor value = from.read(source);
  to.store({&target}, TensorPieces::whole(value.type, value.shape, value.data));
}

void Loan::fetch() {
  lender.initialize(used);
  borrower.stepsDone = lender.stepsDone;
  for (Mirror &mirror : mirrors) {
    int64_t version = lender.table->versionOf(*mirror.lent);
    if (mirror.version != version)
      copy(lender, *mirror.lent, borrower, *mirror.own);
    mirror.version = version;
  }
}

void Loan::settle() {
  if (purpose == Session::Purpose::Training) {
    ++lender.stepsDone;
    lender.rowsDone += borrower.rowsPerStep;
  }
  lender.table->noteWritten(changed);
  // Reading the borrower fetches, which must not undo the step's changes.
  std::vector<Mirror> all = std::exchange(mirrors, {});
  for (Mirror &mirror : all) {
    if (!mirror.own->written)
      continue;
    mirror.version.reset();
    if (!keepsChangesTo(*mirror.own) || mirror.own->copyOf == mirror.lent->name)
      continue;
    copy(borrower, *mirror.own, lender, *mirror.lent);
    mirror.version = lender.table->versionOf(*mirror.lent);
  }
  mirrors = std::move(all);
}

} // namespace distopt
