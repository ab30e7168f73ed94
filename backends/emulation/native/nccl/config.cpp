#include "config.h"

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "errors.h"

namespace emulator::nccl {
namespace {

struct Attribute {
  int ncclConfig_t::* field;
  const char* name;
  const char* name_in_log;
  int least;
  int greatest = INT_MAX;
};

constexpr Attribute kAttributes[] = {
    {&ncclConfig_t::blocking, "blocking", "Blocking", 0, 1},
    {&ncclConfig_t::cgaClusterSize, "cgaClusterSize", "CGA cluster size", 0},
    {&ncclConfig_t::minCTAs, "minCTAs", "Min CTAs", 1},
    {&ncclConfig_t::maxCTAs, "maxCTAs", "Max CTAs", 1},
    {&ncclConfig_t::splitShare, "splitShare", "Split share", 0, 1},
    {&ncclConfig_t::trafficClass, "trafficClass", "Traffic class", INT_MIN},
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
    {&ncclConfig_t::collnetEnable, "collnetEnable", "Collnet enable", 0, 1},
    {&ncclConfig_t::CTAPolicy, "CTAPolicy", "CTA policy flags", 0, 3},
    {&ncclConfig_t::shrinkShare, "shrinkShare", "shrinkShare", 0, 1},
    {&ncclConfig_t::nvlsCTAs, "nvlsCTAs", "nvlsCTAs", 1},
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 0)
    {&ncclConfig_t::nChannelsPerNetPeer, "nChannelsPerNetPeer", "nChannelsPerNetPeer", 1, 64},
    {&ncclConfig_t::nvlinkCentricSched, "nvlinkCentricSched", "nvlinkCentricSched", 0, 1},
#endif
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 30, 5)
    {&ncclConfig_t::graphUsageMode, "graphUsageMode", "graphUsageMode", 0, 2},
    {&ncclConfig_t::numRmaCtx, "numRmaCtx", "numRmaCtx", 0},
    {&ncclConfig_t::maxP2pPeers, "maxP2pPeers", "maxP2pPeers", 1},
    {&ncclConfig_t::graphStreamOrdering, "graphStreamOrdering", "graphStreamOrdering", 0, 1},
#endif
};

// The caller may have been compiled against an older, shorter struct.
ncclConfig_t widened(const ncclConfig_t& given) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (given.magic != config.magic) {
    refuse(ncclInvalidArgument,
           "ncclConfig_t argument not initialized via NCCL_CONFIG_INITIALIZER");
  }
  std::memcpy(&config, &given, std::min(given.size, sizeof config));
  return config;
}

void validate(const ncclConfig_t& config) {
  for (const Attribute& attribute : kAttributes) {
    const int value = config.*attribute.field;
    if (value == NCCL_CONFIG_UNDEF_INT) continue;
    if (value < attribute.least || value > attribute.greatest) {
      refuse(ncclInvalidArgument, "Invalid config ", attribute.name, " attribute value ", value);
    }
    info(text("Comm config ", attribute.name_in_log, " set to ", value));
  }
  // An unset maximum counts as INT_MIN, in NCCL too.
  if (config.minCTAs > config.maxCTAs) {
    refuse(ncclInvalidArgument, "Invalid config min/max channels attribute value ", config.minCTAs,
           "/", config.maxCTAs);
  }
  const char* network = config.netName != nullptr ? config.netName : "Socket";
  if (strcasecmp(network, "Socket") != 0 && strcasecmp(network, "IB") != 0) {
    refuse(ncclInvalidUsage, "Error: network ", network, " not found.");
  }
  info(text("Using network ", network));
}

}  // namespace

Config parse_config(const ncclConfig_t* given) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (given != nullptr) config = widened(*given);
  validate(config);
  const long forced = integer_setting("NCCL_COMM_BLOCKING", -1);
  return {.blocking = forced == 0 || forced == 1 ? forced == 1 : config.blocking != 0};
}

long integer_setting(const char* variable, long fallback) {
  const char* setting = std::getenv(variable);
  if (setting == nullptr) return fallback;
  char* end = nullptr;
  const long value = std::strtol(setting, &end, 0);
  return end == setting ? fallback : value;
}

}  // namespace emulator::nccl
