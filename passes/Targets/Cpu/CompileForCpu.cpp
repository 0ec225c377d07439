// The CPU back end. Each kernel becomes loops (CpuLoops.cpp), then an LLVM
// module of its own, and then an object file, unless the kernel cache has that
// file already. The objects are linked into a shared library for a bundle that
// is saved, and are otherwise loaded by LLVM's JIT.

#include "CpuLoops.h"
#include "CpuMath.h"
#include "distopt/Passes/Targets/Codegen.h"
#include "distopt/Support/CpuFeatures.h"
#include "distopt/Support/Error.h"
#include "passes/Targets/Kernels/KernelCache.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <fstream>

using namespace mlir;

namespace distopt {
namespace {

/// One kernel in LLVM's IR. It has a context of its own, so that threads can
/// compile different kernels at once.
struct TranslatedKernel {
  std::unique_ptr<llvm::LLVMContext> context =
      std::make_unique<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> module;
  KernelInfo info;
  /// The module as text, before the kernel gets its symbol.
  std::string source;
};

class Translator {
public:
  explicit Translator(MLIRContext *context) : passes(context) {
    context->loadDialect<LLVM::LLVMDialect, scf::SCFDialect>();
    registerBuiltinDialectTranslation(*context);
    registerLLVMDialectTranslation(*context);
    passes.enableVerifier(false);
    passes.addPass(createSCFToControlFlowPass());
    passes.addPass(createConvertMathToLLVMPass());
    passes.addPass(createConvertMathToLibmPass());
    passes.addPass(createArithToLLVMConversionPass());
    passes.addPass(createConvertControlFlowToLLVMPass());
    passes.addPass(createConvertFuncToLLVMPass());
    passes.addPass(createReconcileUnrealizedCastsPass());
  }

  FailureOr<TranslatedKernel> translate(func::FuncOp function,
                                        SizeTable &sizes) {
    FailureOr<LoopNest> nest = LoopNest::read(function);
    if (failed(nest))
      return failure();
    OwningOpRef<ModuleOp> loops =
        ModuleOp::create(UnknownLoc::get(function.getContext()));
    TranslatedKernel kernel{.info = buildCpuLoops(*nest, *loops, sizes)};
    inlineMathFunctions(*loops);
    if (succeeded(passes.run(*loops)))
      kernel.module = translateModuleToLLVMIR(*loops, *kernel.context);
    if (!kernel.module)
      return function.emitError("cannot lower this kernel to LLVM");

    for (llvm::Function &each : *kernel.module) {
      if (each.isDeclaration())
        continue;
      each.addFnAttr("tune-cpu", tunedFor);
      each.addFnAttr("prefer-vector-width", "512");
      each.addFnAttr("min-legal-vector-width", "512");
    }
    llvm::raw_string_ostream(kernel.source) << *kernel.module;
    kernel.info.name = symbolFor(nest->name, kernel.source);
    kernel.module->getFunction(nest->name)->setName(kernel.info.name);
    return kernel;
  }

private:
  PassManager passes;
  StringRef tunedFor = llvm::sys::getHostCPUName();
};

llvm::Expected<std::string> optimizeAndEmit(llvm::Module &module,
                                            llvm::TargetMachine &machine) {
  // Loops are vectorised and interleaved, but unrolling them further only makes
  // compilation slow.
  llvm::PipelineTuningOptions tuning;
  tuning.LoopUnrolling = false;
  llvm::PassBuilder builder(&machine, tuning);
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);
  auto object = llvm::orc::SimpleCompiler(machine)(module);
  if (!object)
    return object.takeError();
  return (*object)->getBuffer().str();
}

/// Returns an object file for each kernel.
llvm::Expected<std::vector<std::string>>
compileToObjects(ArrayRef<TranslatedKernel> kernels, Manifest &manifest) {
  [[maybe_unused]] static const bool initialized =
      llvm::InitializeNativeTarget() ||
      llvm::InitializeNativeTargetAsmPrinter();

  llvm::Triple triple(llvm::sys::getProcessTriple());
  manifest.arch = triple.getArchName();
  manifest.cpuFeatures = hostCpuFeatures();
  auto compile = [&](size_t number) -> llvm::Expected<std::string> {
    auto machine = llvm::orc::JITTargetMachineBuilder(triple)
                       .addFeatures(manifest.cpuFeatures)
                       .setRelocationModel(llvm::Reloc::PIC_)
                       .setCodeModel(llvm::CodeModel::Small)
                       .createTargetMachine();
    if (!machine)
      return machine.takeError();
    llvm::Module &module = *kernels[number].module;
    module.setTargetTriple(triple);
    module.setDataLayout((*machine)->createDataLayout());
    return optimizeAndEmit(module, **machine);
  };
  return compileEachOnce(
      llvm::map_to_vector(kernels, std::mem_fn(&TranslatedKernel::source)),
      concat(LLVM_VERSION_STRING, triple.str(),
             llvm::join(manifest.cpuFeatures, ",")),
      compile);
}

llvm::Error linkSharedLibrary(ArrayRef<std::string> objects, Bundle &bundle) {
  llvm::ErrorOr<std::string> linker = llvm::sys::findProgramByName("cc");
  if (!linker)
    return llvm::createStringError(
        "a CPU bundle is linked by the system's cc, which is not on the PATH");

  TemporaryFolder folder;
  Path output = folder.path() / Bundle::kCpuKernelsFile;
  std::vector<std::string> command{*linker, "-shared", "-o", output};
  for (auto [number, object] : llvm::enumerate(objects))
    std::ofstream(command.emplace_back(folder.path() / concat(number, ".o")),
                  std::ios::binary)
        << object;
  command.emplace_back("-lm");
  if (llvm::sys::ExecuteAndWait(*linker,
                                llvm::to_vector_of<StringRef>(command)) != 0)
    return llvm::createStringError(*linker + " failed to link the kernels");
  bundle.files[Bundle::kCpuKernelsFile] = readFile(output);
  return llvm::Error::success();
}

llvm::Error loadIntoProcess(ArrayRef<std::string> objects, Bundle &bundle) {
  auto jit = llvm::orc::LLJITBuilder().create();
  if (!jit)
    return jit.takeError();
  // Python loads this library, and so its libm, outside the global scope.
  auto libm = llvm::orc::DynamicLibrarySearchGenerator::Load(
      "libm.so.6", (*jit)->getDataLayout().getGlobalPrefix());
  if (!libm)
    return libm.takeError();
  (*jit)->getMainJITDylib().addGenerator(std::move(*libm));
  for (const std::string &object : objects)
    if (llvm::Error error =
            (*jit)->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)))
      return error;
  for (const KernelInfo &kernel : bundle.manifest.kernels) {
    auto address = (*jit)->lookup(kernel.name);
    if (!address)
      return address.takeError();
    bundle.cpuKernels.push_back(address->toPtr<CpuKernel *>());
  }
  bundle.cpuCode = std::move(*jit);
  return llvm::Error::success();
}

llvm::Error addMachineCode(ArrayRef<TranslatedKernel> kernels, Bundle &bundle,
                           bool toBeSaved) {
  llvm::Expected<std::vector<std::string>> objects =
      compileToObjects(kernels, bundle.manifest);
  if (!objects)
    return objects.takeError();
  return toBeSaved ? linkSharedLibrary(*objects, bundle)
                   : loadIntoProcess(*objects, bundle);
}

} // namespace

LogicalResult compileForCpu(ModuleOp module, ArrayRef<func::FuncOp> kernels,
                            Bundle &bundle, bool toBeSaved) {
  SizeScope example(bundle.manifest.named.example);
  Translator translator(module.getContext());
  std::vector<TranslatedKernel> distinct;
  llvm::StringSet<> symbols;
  for (func::FuncOp function : kernels) {
    FailureOr<TranslatedKernel> kernel =
        translator.translate(function, bundle.manifest.named);
    if (failed(kernel))
      return failure();
    bundle.manifest.kernels.push_back(kernel->info);
    if (symbols.insert(kernel->info.name).second)
      distinct.push_back(std::move(*kernel));
  }

  bundle.manifest.target = "cpu";
  if (llvm::Error error = addMachineCode(distinct, bundle, toBeSaved))
    return emitError(UnknownLoc::get(module.getContext()),
                     "cannot compile the CPU kernels: ")
           << llvm::toString(std::move(error));
  return success();
}

} // namespace distopt
