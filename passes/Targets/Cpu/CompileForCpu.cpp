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
#include "llvm/Config/llvm-config.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;

namespace distopt {
namespace {

void check(llvm::Error error) {
  if (error)
    throw Error("cannot compile the CPU kernels: ",
                llvm::toString(std::move(error)));
}

template <typename T>
T check(llvm::Expected<T> value) {
  check(value.takeError());
  return std::move(*value);
}

std::unique_ptr<llvm::Module> translate(ModuleOp module,
                                        llvm::LLVMContext &context) {
  inlineMathFunctions(module);
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createConvertMathToLibmPass());
  passes.addPass(createArithToLLVMConversionPass());
  passes.addPass(createConvertControlFlowToLLVMPass());
  passes.addPass(createConvertFuncToLLVMPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
  std::unique_ptr<llvm::Module> translated =
      succeeded(passes.run(module)) ? translateModuleToLLVMIR(module, context)
                                    : nullptr;
  if (!translated)
    throw Error("cannot lower the CPU kernels to LLVM");
  return translated;
}

std::string optimizeAndEmit(llvm::Module &module,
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
  return check(llvm::orc::SimpleCompiler(machine)(module))->getBuffer().str();
}

std::unique_ptr<llvm::MemoryBuffer> compileToObject(llvm::Module &module,
                                                    Manifest &manifest) {
  [[maybe_unused]] static const bool initialized =
      llvm::InitializeNativeTarget() ||
      llvm::InitializeNativeTargetAsmPrinter();
  llvm::Triple triple(llvm::sys::getProcessTriple());
  manifest.arch = triple.getArchName();
  manifest.cpuFeatures = hostCpuFeatures();
  llvm::orc::JITTargetMachineBuilder target(triple);
  target.addFeatures(manifest.cpuFeatures)
      .setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small);
  std::unique_ptr<llvm::TargetMachine> machine =
      check(target.createTargetMachine());
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("tune-cpu", llvm::sys::getHostCPUName());
    function.addFnAttr("prefer-vector-width", "512");
    function.addFnAttr("min-legal-vector-width", "512");
  }

  std::string text;
  llvm::raw_string_ostream(text) << module;
  return llvm::MemoryBuffer::getMemBufferCopy(compileOnce(
      {text, machine->getTargetFeatureString(), LLVM_VERSION_STRING},
      [&] { return optimizeAndEmit(module, *machine); }));
}

std::string linkSharedLibrary(StringRef object) {
  llvm::ErrorOr<std::string> linker = llvm::sys::findProgramByName("cc");
  if (!linker)
    throw Error(
        "a CPU bundle is linked by the system's cc, which is not on the PATH");
  TemporaryFolder folder;
  Path input = folder.path() / "kernels.o",
       output = folder.path() / Bundle::kCpuKernelsFile;
  writeFile(input, object);
  if (llvm::sys::ExecuteAndWait(*linker,
                                {*linker, "-shared", "-o", output.c_str(),
                                 input.c_str(), "-lm"}) != 0)
    throw Error(*linker, " failed to link the kernels");
  return readFile(output);
}

void loadIntoProcess(std::unique_ptr<llvm::MemoryBuffer> object,
                     Bundle &bundle) {
  std::shared_ptr<llvm::orc::LLJIT> jit =
      check(llvm::orc::LLJITBuilder().create());
  // Python loads this library, and so its libm, outside the global scope.
  jit->getMainJITDylib().addGenerator(
      check(llvm::orc::DynamicLibrarySearchGenerator::Load(
          "libm.so.6", jit->getDataLayout().getGlobalPrefix())));
  check(jit->addObjectFile(std::move(object)));
  for (const KernelInfo &kernel : bundle.manifest.kernels)
    bundle.cpuKernels.push_back(
        check(jit->lookup(kernel.name)).toPtr<CpuKernel *>());
  bundle.cpuCode = jit;
}

} // namespace

void compileForCpu(ArrayRef<func::FuncOp> kernels, Bundle &bundle,
                   bool toBeSaved) {
  llvm::LLVMContext llvmContext;
  auto translated = std::make_unique<llvm::Module>("kernels", llvmContext);
  if (!kernels.empty()) {
    MLIRContext *context = kernels.front()->getContext();
    context->loadDialect<LLVM::LLVMDialect, scf::SCFDialect>();
    registerBuiltinDialectTranslation(*context);
    registerLLVMDialectTranslation(*context);
    OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(context));
    for (auto [number, kernel] : llvm::enumerate(kernels))
      bundle.manifest.kernels.push_back(
          buildCpuLoops(LoopNest(kernel, number), *module));
    translated = translate(*module, llvmContext);
  }

  bundle.manifest.target = "cpu";
  std::unique_ptr<llvm::MemoryBuffer> object =
      compileToObject(*translated, bundle.manifest);
  if (toBeSaved)
    bundle.files[Bundle::kCpuKernelsFile] =
        linkSharedLibrary(object->getBuffer());
  else
    loadIntoProcess(std::move(object), bundle);
}

} // namespace distopt
