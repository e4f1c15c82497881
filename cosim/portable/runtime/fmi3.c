/* The FMI 3 functions. This is the one file to compile. */

#include "identity.h"

/* An importer that links it statically defines FMI3_FUNCTION_PREFIX on the command line. */
#include "fmi3Functions.h"

typedef void Logger(fmi3InstanceEnvironment, fmi3Status, fmi3String, fmi3String);
#define LOGGER_FORMATS 0
#define fmiOK fmi3OK
#define fmiError fmi3Error
#include "instance.h"

#define SOME fmi3Instance c, const fmi3ValueReference references[], size_t count
#define ARRAY_OF(CType) SOME, CType values[], size_t n_values
#define ONE_VALUE_EACH if (check_count(c, n_values, count)) return fmi3Error

static void send_message(const Instance *c, int status, const char *category, const char *text) {
    c->logger(c->environment, (fmi3Status)status, category, text);
}

const char *fmi3GetVersion(void) { return fmi3Version; }

fmi3Status fmi3SetDebugLogging(
    fmi3Instance c, fmi3Boolean is_on, size_t count, const fmi3String categories[]
) {
    return set_debug_logging(c, is_on, count, categories);
}

#define INSTANTIATION                                                                 \
    fmi3String name, fmi3String token, fmi3String resources, fmi3Boolean is_visible, \
        fmi3Boolean is_logging

fmi3Instance fmi3InstantiateModelExchange(
    INSTANTIATION, fmi3InstanceEnvironment environment, fmi3LogMessageCallback logger
) {
    return instantiate(name, token, 0, logger, environment, is_logging, NULL);
}

fmi3Instance fmi3InstantiateCoSimulation(
    INSTANTIATION, fmi3Boolean uses_event_mode, fmi3Boolean may_return_early,
    const fmi3ValueReference intermediates[], size_t n_intermediates,
    fmi3InstanceEnvironment environment, fmi3LogMessageCallback logger,
    fmi3IntermediateUpdateCallback intermediate_update
) {
    const Failure refusal = uses_event_mode ? "Its Co-Simulation has no event mode." : NULL;
    return instantiate(name, token, 1, logger, environment, is_logging, refusal);
}

fmi3Instance fmi3InstantiateScheduledExecution(
    INSTANTIATION, fmi3InstanceEnvironment environment, fmi3LogMessageCallback logger,
    fmi3ClockUpdateCallback clock_update, fmi3LockPreemptionCallback lock,
    fmi3UnlockPreemptionCallback unlock
) {
    const Failure refusal = "It does not offer Scheduled Execution.";
    return instantiate(name, token, 0, logger, environment, is_logging, refusal);
}

void fmi3FreeInstance(fmi3Instance c) { free(c); }

fmi3Status fmi3EnterInitializationMode(
    fmi3Instance c, fmi3Boolean has_tolerance, fmi3Float64 tolerance, fmi3Float64 start,
    fmi3Boolean has_stop, fmi3Float64 stop
) {
    if (set_up_experiment(c, has_tolerance, tolerance, start, has_stop, stop)) return fmi3Error;
    return enter_initialization(c);
}

fmi3Status fmi3ExitInitializationMode(fmi3Instance c) { return exit_initialization(c); }
fmi3Status fmi3Terminate(fmi3Instance c) { return terminate(c); }
fmi3Status fmi3Reset(fmi3Instance c) { return reset(c); }

#define ACCESSORS(Get, Set, CType, type)                                 \
    fmi3Status Get(ARRAY_OF(CType)) { ONE_VALUE_EACH; GET_EACH(type, CType); } \
    fmi3Status Set(ARRAY_OF(const CType)) { ONE_VALUE_EACH; SET_EACH(type, values[i]); }
#define NO_ACCESSORS(Get, Set, CType)                 \
    fmi3Status Get(ARRAY_OF(CType)) { NONE_OF_TYPE; } \
    fmi3Status Set(ARRAY_OF(const CType)) { NONE_OF_TYPE; }

ACCESSORS(fmi3GetFloat64, fmi3SetFloat64, fmi3Float64, AS_REAL)
ACCESSORS(fmi3GetInt32, fmi3SetInt32, fmi3Int32, AS_INTEGER)
ACCESSORS(fmi3GetBoolean, fmi3SetBoolean, fmi3Boolean, AS_BOOLEAN)
NO_ACCESSORS(fmi3GetFloat32, fmi3SetFloat32, fmi3Float32)
NO_ACCESSORS(fmi3GetInt8, fmi3SetInt8, fmi3Int8)
NO_ACCESSORS(fmi3GetUInt8, fmi3SetUInt8, fmi3UInt8)
NO_ACCESSORS(fmi3GetInt16, fmi3SetInt16, fmi3Int16)
NO_ACCESSORS(fmi3GetUInt16, fmi3SetUInt16, fmi3UInt16)
NO_ACCESSORS(fmi3GetUInt32, fmi3SetUInt32, fmi3UInt32)
NO_ACCESSORS(fmi3GetInt64, fmi3SetInt64, fmi3Int64)
NO_ACCESSORS(fmi3GetUInt64, fmi3SetUInt64, fmi3UInt64)
NO_ACCESSORS(fmi3GetString, fmi3SetString, fmi3String)

fmi3Status fmi3GetBinary(SOME, size_t sizes[], fmi3Binary values[], size_t n) { NONE_OF_TYPE; }

fmi3Status fmi3SetBinary(SOME, const size_t sizes[], const fmi3Binary values[], size_t n) {
    NONE_OF_TYPE;
}

fmi3Status fmi3GetFMUState(fmi3Instance c, fmi3FMUState *state) { return get_state(c, state); }
fmi3Status fmi3SetFMUState(fmi3Instance c, fmi3FMUState state) { return set_state(c, state); }
fmi3Status fmi3FreeFMUState(fmi3Instance c, fmi3FMUState *state) { return free_state(state); }

fmi3Status fmi3SerializedFMUStateSize(fmi3Instance c, fmi3FMUState state, size_t *size) {
    *size = sizeof(Saved);
    return fmi3OK;
}

fmi3Status fmi3SerializeFMUState(
    fmi3Instance c, fmi3FMUState state, fmi3Byte bytes[], size_t size
) {
    return serialize_state(c, state, bytes, size);
}

fmi3Status fmi3DeserializeFMUState(
    fmi3Instance c, const fmi3Byte bytes[], size_t size, fmi3FMUState *state
) {
    return deserialize_state(c, bytes, size, state);
}

#define DERIVATIVE                                                                       \
    fmi3Instance c, const fmi3ValueReference unknowns[], size_t n_unknowns,              \
        const fmi3ValueReference knowns[], size_t n_knowns, const fmi3Float64 seeds[], \
        size_t n_seeds, fmi3Float64 results[], size_t n_results

fmi3Status fmi3GetDirectionalDerivative(DERIVATIVE) {
    if (check_count(c, n_seeds, n_knowns) || check_count(c, n_results, n_unknowns)) return fmi3Error;
    return directional_derivative(c, unknowns, n_unknowns, knowns, n_knowns, seeds, results);
}

/* Model Exchange */

fmi3Status fmi3EnterEventMode(fmi3Instance c) { return enter_event_mode(c); }
fmi3Status fmi3EnterContinuousTimeMode(fmi3Instance c) { return enter_continuous_time_mode(c); }
fmi3Status fmi3SetTime(fmi3Instance c, fmi3Float64 time) { return set_time(c, time); }

fmi3Status fmi3UpdateDiscreteStates(
    fmi3Instance c, fmi3Boolean *needs_more, fmi3Boolean *has_ended,
    fmi3Boolean *have_nominals_changed, fmi3Boolean *have_states_changed,
    fmi3Boolean *has_next_time, fmi3Float64 *next_time
) {
    int have_changed = 0;
    const int status = update_discrete_states(c, &have_changed);
    *needs_more = *has_ended = *have_nominals_changed = *has_next_time = fmi3False;
    *have_states_changed = have_changed, *next_time = 0;
    return status;
}

fmi3Status fmi3CompletedIntegratorStep(
    fmi3Instance c, fmi3Boolean is_final, fmi3Boolean *needs_event, fmi3Boolean *has_ended
) {
    int is_due = 0;
    const int status = complete_integrator_step(c, &is_due);
    *needs_event = is_due, *has_ended = fmi3False;
    return status;
}

fmi3Status fmi3SetContinuousStates(fmi3Instance c, const fmi3Float64 states[], size_t count) {
    return set_states(c, states, count);
}

fmi3Status fmi3GetContinuousStates(fmi3Instance c, fmi3Float64 states[], size_t count) {
    return get_group(c, 0, N_STATES, states, count);
}

fmi3Status fmi3GetContinuousStateDerivatives(fmi3Instance c, fmi3Float64 values[], size_t count) {
    return get_group(c, DERIVATIVES, N_STATES, values, count);
}

fmi3Status fmi3GetEventIndicators(fmi3Instance c, fmi3Float64 values[], size_t count) {
    return get_group(c, INDICATORS, N_INDICATORS, values, count);
}

fmi3Status fmi3GetNominalsOfContinuousStates(fmi3Instance c, fmi3Float64 values[], size_t count) {
    return get_nominals(c, values, count);
}

fmi3Status fmi3GetNumberOfEventIndicators(fmi3Instance c, size_t *count) {
    *count = N_INDICATORS;
    return fmi3OK;
}

fmi3Status fmi3GetNumberOfContinuousStates(fmi3Instance c, size_t *count) {
    *count = N_STATES;
    return fmi3OK;
}

/* Co-Simulation */

fmi3Status fmi3DoStep(
    fmi3Instance c, fmi3Float64 time, fmi3Float64 size, fmi3Boolean is_final,
    fmi3Boolean *needs_event, fmi3Boolean *has_ended, fmi3Boolean *is_early, fmi3Float64 *reached
) {
    const int status = do_step(c, time, size);
    *needs_event = *has_ended = *is_early = fmi3False;
    *reached = c ? ((Instance *)c)->model.v[TIME] : time;
    return status;
}

/* Every function must exist, also those of features that the description does not offer. */

fmi3Status fmi3EnterStepMode(fmi3Instance c) { UNSUPPORTED; }
fmi3Status fmi3EnterConfigurationMode(fmi3Instance c) { UNSUPPORTED; }
fmi3Status fmi3ExitConfigurationMode(fmi3Instance c) { UNSUPPORTED; }
fmi3Status fmi3EvaluateDiscreteStates(fmi3Instance c) { UNSUPPORTED; }
fmi3Status fmi3GetAdjointDerivative(DERIVATIVE) { UNSUPPORTED; }
fmi3Status fmi3GetClock(SOME, fmi3Clock values[]) { NONE_OF_TYPE; }
fmi3Status fmi3SetClock(SOME, const fmi3Clock values[]) { NONE_OF_TYPE; }
fmi3Status fmi3GetShiftDecimal(SOME, fmi3Float64 shifts[]) { NONE_OF_TYPE; }
fmi3Status fmi3SetShiftDecimal(SOME, const fmi3Float64 shifts[]) { NONE_OF_TYPE; }
fmi3Status fmi3SetIntervalDecimal(SOME, const fmi3Float64 intervals[]) { NONE_OF_TYPE; }

#define FRACTIONS(CType) SOME, CType counters[], CType resolutions[]
#define QUALIFIERS fmi3IntervalQualifier qualifiers[]

fmi3Status fmi3GetShiftFraction(FRACTIONS(fmi3UInt64)) { NONE_OF_TYPE; }
fmi3Status fmi3SetShiftFraction(FRACTIONS(const fmi3UInt64)) { NONE_OF_TYPE; }
fmi3Status fmi3SetIntervalFraction(FRACTIONS(const fmi3UInt64)) { NONE_OF_TYPE; }
fmi3Status fmi3GetIntervalFraction(FRACTIONS(fmi3UInt64), QUALIFIERS) { NONE_OF_TYPE; }
fmi3Status fmi3GetIntervalDecimal(SOME, fmi3Float64 intervals[], QUALIFIERS) { NONE_OF_TYPE; }

fmi3Status fmi3GetOutputDerivatives(
    SOME, const fmi3Int32 orders[], fmi3Float64 values[], size_t n_values
) {
    UNSUPPORTED;
}

fmi3Status fmi3GetNumberOfVariableDependencies(
    fmi3Instance c, fmi3ValueReference reference, size_t *count
) {
    UNSUPPORTED;
}

fmi3Status fmi3GetVariableDependencies(
    fmi3Instance c, fmi3ValueReference dependent, size_t elements[],
    fmi3ValueReference independents[], size_t independent_elements[], fmi3DependencyKind kinds[],
    size_t count
) {
    UNSUPPORTED;
}

fmi3Status fmi3ActivateModelPartition(fmi3Instance c, fmi3ValueReference clock, fmi3Float64 time) {
    UNSUPPORTED;
}
