// libnvrtc, on the host's C++ compiler. Kernels are kept beside this library, and run with their indices checked.
#include <dlfcn.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "emulator.h"

namespace fs = std::filesystem;

struct Program {
    std::map<std::string, std::string> files;
    std::string log, image;
};

namespace {

constexpr int ARCHITECTURES[] = {52, 75, 90}, COMPILATION_FAILED = 6;

constexpr char FLAGS[] =
    " -std=c++17 -O1 -shared -fPIC -Wall -Werror -Wno-sign-compare -fno-exceptions"
    " -fsanitize=bounds,alignment,signed-integer-overflow,shift,integer-divide-by-zero"
    " -fsanitize-undefined-trap-on-error -x c++ main.cu -x none ../libcuda.so -o kernel.so 2>log";

constexpr char ENTRY[] = R"(
extern "C" const unsigned long argument_bytes = sizeof(Arguments);
extern "C" void invoke(void (*kernel)(Arguments), const Arguments* arguments) { kernel(*arguments); }
)";

std::string text_of(const fs::path& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

fs::path home() {
    Dl_info library;
    dladdr(ARCHITECTURES, &library);
    return fs::path(library.dli_fname).parent_path();
}

int size_of(const std::string& text, size_t* size) { return *size = text.size() + 1, 0; }
int copy(const std::string& text, char* to) { return strcpy(to, text.c_str()), 0; }

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return *major = has_fault("new-nvrtc") ? 13 : 12, *minor = 4, 0; }
int nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHITECTURES), 0; }
int nvrtcGetSupportedArchs(int* list) { return memcpy(list, ARCHITECTURES, sizeof ARCHITECTURES), 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }

int nvrtcCreateProgram(Program** program, const char* text, const char*, int count, char** texts, char** names) {
    auto& files = (*program = new Program)->files;
    files["main.cu"] = std::string(text) + ENTRY + (has_fault("broken-source") ? "#error broken" : "");
    for (int i = 0; i < count; i++) files[names[i]] = texts[i];
    for (const char* ours : {"hardware.cuh", "thread.h"}) files[ours] = text_of(home() / ours);
    return 0;
}

int nvrtcCompileProgram(Program* program, int count, char** options) {
    std::string command = "c++";
    for (int i = 0; i < count; i++) command += options[i][1] == 'D' ? std::string(" ") + options[i] : "";
    std::string identity = command += FLAGS;
    for (const auto& file : program->files) identity += file.second;
    program->image = home() / ("kernel-" + std::to_string(std::hash<std::string>()(identity)) + ".so");
    if (fs::exists(program->image)) return 0;

    const fs::path work = home() / ("work-" + std::to_string(getpid())), before = fs::current_path();
    fs::create_directories(work);
    for (const auto& [name, text] : program->files) std::ofstream(work / name) << text;
    fs::current_path(work);
    const bool compiled = system(command.c_str()) == 0;
    fs::current_path(before);
    program->log = text_of(work / "log");
    if (compiled) fs::rename(work / "kernel.so", program->image);
    fs::remove_all(work);
    return compiled ? 0 : COMPILATION_FAILED;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return size_of(program->log, size); }
int nvrtcGetProgramLog(Program* program, char* log) { return copy(program->log, log); }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return size_of(program->image, size); }
int nvrtcGetCUBIN(Program* program, char* image) { return copy(program->image, image); }
int nvrtcGetPTXSize(Program* program, size_t* size) { return size_of(program->image, size); }
int nvrtcGetPTX(Program* program, char* image) { return copy(program->image, image); }
}
