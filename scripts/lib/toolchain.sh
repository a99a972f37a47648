# shellcheck shell=bash
# Chooses what to build with: the system's compiler and libraries if they will do, or else a whole toolchain from
# conda-forge. DDP_TOOLCHAIN=system or conda makes the choice instead. Needs conda.sh.

# Boost before 1.86 needs no library, and libsodium's later packages have no static one.
TOOLCHAIN_LIBRARIES=(libboost-headers=1.82 cli11=2.3 spdlog=1.12 fmt=10 nlohmann_json=3.11 libsodium=1.0.18)

[[ ${DDP_TOOLCHAIN:-} =~ ^(|system|conda)$ ]] ||
  die "DDP_TOOLCHAIN is '$DDP_TOOLCHAIN'; set it to system or conda, or unset it"

toolchain_folder() { echo "$CACHE/toolchain-$1"; }

conda_platform() {
  case $1 in
    x86_64) echo linux-64 ;;
    aarch64) echo linux-aarch64 ;;
    *) die "there is a toolchain for x86_64 and aarch64, but none for $1; install the build dependencies instead" ;;
  esac
}

# The libraries become part of the program, so their licences go into the wheel. Only conda's cache has them.
collect_licenses() {
  local folder=$1 library package
  mkdir "$folder/licenses" || return
  for library in "${TOOLCHAIN_LIBRARIES[@]%=*}"; do
    package=$(sed -n 's/^ *"extracted_package_dir": "\(.*\)",$/\1/p' "$folder/conda-meta/$library"-[0-9]*.json)
    cp -r "$package/info/licenses" "$folder/licenses/$library" || return
  done
}

# Fills commands/ with the tools under their usual names. Only that goes on PATH, since bin/ would hide much else.
name_commands() {
  local folder=$1 prefix=$1/bin/$2-conda-linux-gnu name
  # What a loaded module adds is for another compiler. The C++ library is static, as the system's may be older.
  local start="unset CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_RUN_PATH; exec ${prefix@Q}"
  for name in cc gcc c++ g++; do
    write_wrapper "$folder/commands/$name" "$start-$name -static-libstdc++ -static-libgcc" || return
  done
  for name in ar ld nm objcopy objdump ranlib readelf strip; do
    ln -s "$prefix-$name" "$folder/commands/$name" || return
  done
  ln -s "$folder"/bin/{cmake,cpack,ctest,ninja} "$folder/commands"
}

# make_toolchain FOLDER MACHINE PACKAGE...
make_toolchain() {
  local folder=$1 machine=$2
  say "it is a compiler, CMake and the libraries from conda-forge: about 200 MB to download, and 1 GB on disk"
  make_conda_env "$folder" "${@:3}" || return
  if [[ $machine != "$(uname -m)" ]]; then
    # The other libraries are only headers, which suit any machine.
    CONDA_SUBDIR=$(conda_platform "$machine") \
      make_conda_env "$folder/cross/$machine" --no-deps "${TOOLCHAIN_LIBRARIES[-1]}" || return
  fi
  # This compiler would make every program search its own folder for libraries.
  sed -i 's/-rpath [^ }]*//' "$folder"/lib/gcc/"$machine"-*/*/specs &&
    collect_licenses "$folder" && name_commands "$folder" "$machine"
}

# use_conda_toolchain MACHINE: what it builds runs on that kind of machine, with glibc 2.28 or later.
use_conda_toolchain() {
  local machine=$1 folder platform gcc=12
  folder=$(toolchain_folder "$machine")
  platform=$(conda_platform "$machine") || exit
  # The oldest GCC suits the most versions of nvcc, which a cross build does not use.
  if [[ $machine != "$(uname -m)" ]]; then gcc=14; fi
  once "$folder" make_toolchain "$folder" "$machine" "gxx_impl_$platform=$gcc" "sysroot_$platform=2.28" \
    'cmake=4' ninja "${TOOLCHAIN_LIBRARIES[@]}"
  export CMAKE_TOOLCHAIN_FILE=$folder/toolchain.cmake CMAKE_GENERATOR=Ninja
  export PATH=$folder/commands:$PATH CC=$folder/commands/cc CXX=$folder/commands/c++
  cmp -s "$LIB/toolchain.cmake" "$CMAKE_TOOLCHAIN_FILE" || cp "$LIB/toolchain.cmake" "$CMAKE_TOOLCHAIN_FILE"
}

# probe CMAKE_ARGUMENT...: asks CMake, which searches just as the build will. On failure, it prints what is missing.
probe() (
  local folder log
  has cmake || { echo CMake && return 1; }
  folder=$(mktemp -d)
  trap 'rm -rf "$folder"' EXIT
  log=$(cmake -S "$LIB/probe" -B "$folder" "$@" 2>&1) && return
  case $log in
    *"built without:"*) sed -n '/built without:/,/On Debian/s/^    //p' <<<"$log" | paste -sd, | sed 's/,/, /g' ;;
    *"or higher is required"*) echo "a recent CMake" ;;
    *CMAKE_MAKE_PROGRAM*) echo Ninja ;;
    *) echo "a C++20 compiler that works" ;;
  esac
  return 1
)

# choose_toolchain CMAKE_ARGUMENT...: sets up all that the launcher needs.
choose_toolchain() {
  local missing
  if [[ -z ${DDP_TOOLCHAIN:-} ]] && ! missing=$(probe "$@"); then
    say "building with conda-forge's toolchain, as this system lacks $missing"
    use_conda_toolchain "$(uname -m)"
  elif [[ ${DDP_TOOLCHAIN:-} == conda ]]; then
    use_conda_toolchain "$(uname -m)"
  fi
}

has_package() { probe -G Ninja -DPACKAGE="$1" >/dev/null; }

add_prefix() { export CMAKE_PREFIX_PATH=$1${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}; }

# This version is only a header, and so suits any compiler.
use_own_catch2() {
  conda_env "$CACHE/catch2" --no-deps catch2=2.13
  add_prefix "$CACHE/catch2"
}
