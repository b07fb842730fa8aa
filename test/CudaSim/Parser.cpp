//===- Parser.cpp - From PTX text to kernels ------------------------------===//

#include "Warp.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <unordered_map>

using namespace cudasim;
using std::string_view;

bool Statement::take(string_view modifier) {
  auto found = std::find(modifiers.begin(), modifiers.end(), modifier);
  if (found == modifiers.end())
    return false;
  modifiers.erase(found);
  return true;
}

int Statement::takeOneOf(std::initializer_list<string_view> choices) {
  for (const string_view &choice : choices)
    if (take(choice))
      return &choice - choices.begin();
  return -1;
}

static Type parseType(string_view name) {
  Type type;
  type.isPair = name == ".f16x2" || name == ".bf16x2";
  name.remove_suffix(type.isPair ? 2 : 0);
  string_view digits = name.substr(std::min<size_t>(2, name.size()));
  unsigned bits = digits == "8"    ? 8
                  : digits == "16" ? 16
                  : digits == "32" ? 32
                  : digits == "64" ? 64
                                   : 0;
  if (name == ".pred")
    type.kind = 'p', type.bits = 1;
  else if (name == ".e4m3")
    type.kind = 'f', type.bits = 8, type.fractionBits = 3;
  else if (name == ".bf16")
    type.kind = 'f', type.bits = 16, type.fractionBits = 7;
  else if (bits && std::strchr("busf", name[1]))
    type.kind = name[1], type.bits = bits;
  else
    return {};
  if (name[1] == 'f')
    type.fractionBits = bits == 16 ? 10 : bits == 32 ? 23 : 52;
  type.mask = UINT64_MAX >> (64 - type.bits);
  type.sign = uint64_t(type.kind == 's') << (type.bits - 1);
  return type;
}

/// Reserves `size` bytes after the first `used`, and returns their offset.
static unsigned reserve(unsigned &used, unsigned size, unsigned alignment) {
  used = (used + alignment - 1) / alignment * alignment + size;
  return used - size;
}

namespace {
/// A register or a variable. A kernel makes room for those that it uses.
struct Symbol {
  enum { Variable, Value, Shared, DynamicShared } kind = Variable;
  uint64_t value = UINT64_MAX;
  uint64_t mask = UINT64_MAX;
  unsigned size = 0, alignment = 1;
  /// Its register in the current kernel, or 0.
  uint32_t index = 0;
};

struct Declaration {
  string_view name;
  Type type;
  unsigned size = 0, alignment = 0;
};

class Parser {
public:
  Parser(Module &module, int device)
      : module(module), device(device), cursor(module.text.c_str()) {}
  void parseModule(unsigned architecture);

private:
  [[noreturn]] void refuse(const char *problem, string_view what) const {
    fail(InvalidPtx, "line %u: %s '%.*s'", lastLine, problem, int(what.size()),
         what.data());
  }
  string_view next();
  bool accept(string_view text) { return token == text && (next(), true); }
  void expect(string_view text) {
    if (!accept(text))
      refuse("unexpected", token);
  }
  bool atNumber() const { return token == "-" || std::isdigit(token[0]); }
  uint64_t parseNumber();
  bool skipAnnotation();
  void skipItem();
  Declaration parseDeclaration();
  void parseVariable(string_view space, bool isExtern);
  void parseRegisters();
  void parseKernel();
  void parseBody();
  uint32_t addRegister(uint64_t value);
  Symbol &parseSymbol();
  uint32_t parseValue(Statement &statement);
  void parseOperands(Statement &statement);
  void parseInstruction(const char *begin, Statement &statement);

  Module &module;
  int device;
  const char *cursor;
  string_view token = " ";
  unsigned line = 1, lastLine = 1;
  std::vector<std::unordered_map<std::string, Symbol>> scopes{1};

  bool isForHopper = false;
  unsigned targetNumber = 0;
  Kernel *kernel = nullptr;
  std::unordered_map<uint64_t, uint32_t> constants;
  std::vector<Symbol> dynamicShared;
  /// The label that each branch names, by the branch's position.
  std::vector<std::pair<uint32_t, string_view>> branches;
};
} // namespace

/// Returns the current token, and moves on. A dot starts a new token.
string_view Parser::next() {
  if (token.empty())
    refuse("unexpected", "end of text");
  lastLine = line;
  for (bool inComment = false; *cursor; ++cursor) {
    string_view pair(cursor, 2);
    if (pair == (inComment ? "*/" : "/*"))
      inComment = !inComment, ++cursor;
    else if (!inComment && pair == "//")
      cursor += std::strcspn(cursor, "\n") - 1;
    else if (!inComment && !std::isspace(*cursor))
      break;
    line += *cursor == '\n';
  }
  auto isWord = [](char c) { return std::isalnum(c) || c == '_' || c == '$'; };
  const char *begin = cursor;
  cursor += *cursor != 0;
  if (isWord(*begin) || *begin == '.' || *begin == '%')
    while (isWord(*cursor) || (cursor[0] == ':' && cursor[1] == ':'))
      cursor += *cursor == ':' ? 2 : 1;
  string_view previous = token;
  token = string_view(begin, cursor - begin);
  return previous;
}

/// An integer, or the bits of a float in hexadecimal.
uint64_t Parser::parseNumber() {
  bool negative = accept("-");
  string_view text = next();
  bool isFloat = text.size() > 2 && std::strchr("fFdD", text[1]);
  char *end;
  uint64_t value =
      std::strtoull(text.data() + (isFloat ? 2 : 0), &end, isFloat ? 16 : 0);
  if (end + (*end == 'U') != text.data() + text.size() || (negative && isFloat))
    refuse("expected a number, but found", text);
  return negative ? -value : value;
}

bool Parser::skipAnnotation() {
  if (token != ".loc" && token != ".file" && token != ".pragma")
    return false;
  cursor += std::strcspn(cursor, "\n");
  next();
  return true;
}

/// Skips up to a semicolon, or to the end of a body in braces.
void Parser::skipItem() {
  for (int depth = 0;;) {
    string_view text = next();
    depth += (text == "{") - (text == "}");
    if (depth == 0 && (text == ";" || text == "}"))
      return;
  }
}

Declaration Parser::parseDeclaration() {
  Declaration result;
  bool isPointer = false;
  while (token[0] == '.') {
    string_view word = next();
    if (word == ".align") {
      // After .ptr, it is the alignment of what the parameter points to.
      unsigned alignment = parseNumber();
      result.alignment = isPointer ? result.alignment : alignment;
    } else if (Type type = parseType(word); type.kind) {
      result.type = type;
    } else if (word == ".ptr" || isPointer) {
      isPointer = true;
    } else {
      refuse("unknown attribute", word);
    }
  }
  result.name = next();
  result.size = result.type.getBytes();
  result.alignment = std::max({result.alignment, result.size, 1u});
  for (; accept("["); expect("]"))
    result.size *= token == "]" ? 0 : parseNumber();
  return result;
}

void Parser::parseVariable(string_view space, bool isExtern) {
  auto [name, type, size, alignment] = parseDeclaration();
  Symbol &symbol = scopes.back()[std::string(name)];
  if (space == ".shared") {
    symbol.kind = isExtern ? Symbol::DynamicShared : Symbol::Shared;
    symbol.size = size;
    symbol.alignment = alignment;
  } else if (space == ".local") {
    symbol.value = reserve(kernel->localBytes, size, alignment);
  } else if (isExtern || !size) {
    refuse("no definition of", name);
  } else {
    Allocation &storage = allocate(device, size);
    module.variables.push_back(symbol.value = storage.address);
    std::memset(storage.data, 0, size);
    for (unsigned at = 0; accept(at ? "," : "="); at += type.getBytes()) {
      accept("{");
      uint64_t value = parseNumber();
      if (at >= size)
        refuse("too many values for", name);
      std::memcpy(storage.data + at, &value, type.getBytes());
      accept("}");
    }
  }
  expect(";");
}

void Parser::parseRegisters() {
  Symbol symbol;
  symbol.kind = Symbol::Value;
  string_view type = next();
  symbol.mask = parseType(type).mask;
  if (!symbol.mask)
    refuse("unknown type", type);
  do {
    std::string name(next());
    if (!accept("<")) {
      scopes.back()[name] = symbol;
      continue;
    }
    for (uint64_t i = 0, count = parseNumber(); i < count; ++i)
      scopes.back()[name + std::to_string(i)] = symbol;
    expect(">");
  } while (accept(","));
  expect(";");
}

uint32_t Parser::addRegister(uint64_t value) {
  kernel->registers.push_back(value);
  return kernel->registers.size() - 1;
}

Symbol &Parser::parseSymbol() {
  std::string name(next());
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    auto found = scope->find(name);
    if (found == scope->end())
      continue;
    Symbol &symbol = found->second;
    if (symbol.index)
      return symbol;
    if (symbol.kind == Symbol::Shared)
      symbol.value =
          reserve(kernel->staticSharedBytes, symbol.size, symbol.alignment);
    symbol.index = addRegister(symbol.value);
    if (symbol.kind == Symbol::DynamicShared)
      dynamicShared.push_back(symbol);
    return symbol;
  }
  refuse("unknown name", name);
}

uint32_t Parser::parseValue(Statement &statement) {
  if (atNumber() || token == "WARP_SZ") {
    uint64_t value = accept("WARP_SZ") ? kLanes : parseNumber();
    uint32_t &index = constants[value];
    return index ? index : index = addRegister(value);
  }
  if (accept("_"))
    return Sink;
  if (accept("%laneid"))
    return LaneIndex;
  uint32_t index = ThreadIndex;
  for (string_view name : {"%tid", "%ntid", "%ctaid", "%nctaid"}) {
    if (accept(name))
      return index + (accept(".x") ? 0 : accept(".y") ? 1 : (expect(".z"), 2));
    index += 3;
  }
  const Symbol &symbol = parseSymbol();
  statement.hasPredicate |= symbol.mask == 1;
  return symbol.index;
}

void Parser::parseOperands(Statement &statement) {
  std::vector<uint32_t> values;
  unsigned addresses = 0;
  for (bool more = token != ";"; more; more = accept(",")) {
    if (addresses < statement.addresses.size() && accept("[")) {
      const Symbol &base = parseSymbol();
      uint64_t offset = accept("+") ? parseNumber() : 0;
      statement.addresses[addresses++] = {base.index, base.mask, offset};
      statement.shape += 'a';
      expect("]");
      continue;
    }
    bool isVector = accept("{");
    statement.shape += '0';
    do {
      values.push_back(parseValue(statement));
      ++statement.shape.back();
    } while (accept(isVector ? "," : "|"));
    if (isVector)
      expect("}");
  }
  std::copy_n(values.begin(),
              std::min(values.size(), statement.operands.size()),
              statement.operands.begin());
  if (statement.opcode == "wgmma")
    statement.manyOperands = values;
}

/// Decodes what the scheduler carries out itself.
static bool decodeFlow(Statement &s) {
  if (s.opcode == "bra" || (s.opcode == "brx" && s.take(".idx"))) {
    s.flow = Flow::Branch;
  } else if (s.opcode == "ret" || s.opcode == "exit") {
    s.flow = Flow::Exit;
  } else if ((s.opcode == "bar" || s.opcode == "barrier") && s.hasScalars(1) &&
             s.take(".sync")) {
    s.flow = Flow::Barrier;
    s.mode = s.opcode == "bar" || s.take(".aligned");
    s.take(".cta");
  } else {
    return false;
  }
  s.take(".uni");
  return true;
}

void Parser::parseInstruction(const char *begin, Statement &s) {
  s.line = lastLine;
  s.text = string_view(begin, std::strcspn(begin, ";"));
  while (token[0] == '.') {
    if (Type type = parseType(token); type.kind)
      s.types.push_back(type), next();
    else
      s.modifiers.push_back(next());
  }
  s.type = s.types.empty() ? Type() : s.types[0];
  s.source = s.types.size() < 2 ? Type() : s.types[1];
  if (s.opcode == "brx") {
    s.operands[0] = parseValue(s);
    expect(",");
  }
  if (s.opcode == "bra" || s.opcode == "brx")
    branches.emplace_back(kernel->code.size(), next());
  else if (s.opcode == "call")
    refuse("unknown instruction", s.opcode);
  else
    parseOperands(s);
  expect(";");

  // A decoder that takes a modifier has claimed the statement.
  for (auto decode : {decodeWarpgroup, decodeInteger, decodeFloat, decodeAccess,
                      decodeCollective}) {
    size_t modifiers = s.modifiers.size();
    s.run = decode(s);
    if (s.run || s.modifiers.size() != modifiers)
      break;
  }
  if (!(s.run || decodeFlow(s)) || !s.modifiers.empty() ||
      (s.opcode == "wgmma" && !isForHopper) ||
      (s.opcode == "griddepcontrol" && targetNumber < 90) ||
      (s.type.fractionBits == 3 && targetNumber < 89) ||
      (s.flow == Flow::Barrier && kernel->registers[s.operands[0]] != 0))
    refuse("unknown instruction", s.text);
  kernel->code.push_back(s);
}

void Parser::parseBody() {
  std::unordered_map<string_view, uint32_t> labels;
  std::unordered_map<string_view, std::vector<string_view>> tables;
  for (size_t depth = scopes.size(); scopes.size() >= depth;) {
    if (accept("{")) {
      scopes.emplace_back();
    } else if (accept("}")) {
      scopes.pop_back();
    } else if (accept(".reg")) {
      parseRegisters();
    } else if (token == ".local" || token == ".shared") {
      parseVariable(next(), false);
    } else if (accept(".param")) {
      // Only calls have these.
      refuse("unknown instruction", "call");
    } else if (!skipAnnotation()) {
      const char *begin = token.data();
      Statement statement;
      if (accept("@")) {
        statement.guardNegated = accept("!");
        statement.guard = parseSymbol().index;
      }
      string_view name = statement.opcode = next();
      if (!accept(":")) {
        parseInstruction(begin, statement);
      } else if (accept(".branchtargets")) {
        do
          tables[name].push_back(next());
        while (accept(","));
        expect(";");
      } else if (!labels.emplace(name, kernel->code.size()).second) {
        refuse("a second definition of", name);
      }
    }
  }
  kernel->code.emplace_back().flow = Flow::Exit;

  for (auto [position, name] : branches) {
    for (string_view label : tables.try_emplace(name, 1, name).first->second) {
      if (!labels.count(label))
        refuse("unknown label", label);
      kernel->code[position].targets.push_back(labels[label]);
    }
  }
}

void Parser::parseKernel() {
  kernel = &module.kernels.emplace_back();
  kernel->name = next();
  kernel->device = device;
  kernel->registers.assign(FirstFreeRegister, UINT64_MAX);
  constants.clear();
  dynamicShared.clear();
  branches.clear();
  for (auto &entry : scopes[0])
    entry.second.index = 0;
  scopes.emplace_back();

  for (expect("("); !accept(")"); accept(",")) {
    expect(".param");
    auto [name, type, size, alignment] = parseDeclaration();
    unsigned offset = reserve(kernel->parameterBytes, size, alignment);
    scopes.back()[std::string(name)].value = offset;
    kernel->parameters.push_back({offset, size});
  }
  while (!accept("{")) {
    string_view directive = next();
    Dim3 sizes = {1, 1, 1};
    for (unsigned axis = 0; axis < 3 && (!axis || accept(",")); ++axis)
      sizes[axis] = parseNumber();
    if (directive == ".maxntid")
      kernel->maxThreads = std::min(1024u, sizes[0] * sizes[1] * sizes[2]);
    else if (directive == ".reqntid")
      kernel->requiredBlock = sizes;
    else if (directive != ".minnctapersm" && directive != ".maxnreg")
      refuse("unknown directive", directive);
  }
  parseBody();

  // All dynamic arrays start at the same place, after the static ones.
  for (const Symbol &symbol : dynamicShared)
    reserve(kernel->staticSharedBytes, 0, symbol.alignment);
  for (const Symbol &symbol : dynamicShared)
    kernel->registers[symbol.index] = kernel->staticSharedBytes;
  if (kernel->staticSharedBytes > kDefaultSharedBytes)
    refuse("over 48 KiB of static shared memory in", kernel->name);
  if (kernel->parameterBytes > 4096)
    refuse("over 4 KiB of parameters in", kernel->name);
  kernel->maxDynamicSharedBytes =
      kDefaultSharedBytes - kernel->staticSharedBytes;
}

void Parser::parseModule(unsigned architecture) {
  next();
  expect(".version");
  next(), next();
  expect(".target");
  string_view target = next();
  if (target.substr(0, 3) != "sm_" ||
      std::strtoul(target.data() + 3, nullptr, 10) > architecture)
    refuse("the device is too old for the target", target);
  targetNumber = std::strtoul(target.data() + 3, nullptr, 10);
  isForHopper = target == "sm_90a";
  if (isForHopper && architecture != 90)
    refuse("the device is too new for the target", target);
  while (accept(","))
    next();
  expect(".address_size");
  expect("64");
  while (!token.empty()) {
    if (skipAnnotation() || accept(".visible") || accept(".weak"))
      continue;
    bool isExtern = accept(".extern");
    string_view word = next();
    if (word == ".entry")
      parseKernel();
    else if (word == ".global" || word == ".const" || word == ".shared")
      parseVariable(word, isExtern);
    else if (word == ".func" || word == ".section")
      skipItem();
    else
      refuse("unknown directive", word);
  }
}

void Module::parse(int device, unsigned architecture) {
  Parser(*this, device).parseModule(architecture);
}

Module::~Module() {
  for (uint64_t address : variables)
    release(address, false);
}
