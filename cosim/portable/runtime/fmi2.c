/* The FMI 2 functions. This is the one file to compile. */

#include "identity.h"

/* FMI 2 has sources prefix their functions. A shared library is built with DISABLE_PREFIX. */
#if !defined(FMI2_FUNCTION_PREFIX) && !defined(DISABLE_PREFIX)
#define FMI2_FUNCTION_PREFIX PREFIX
#endif
#include "fmi2Functions.h"

typedef void Logger(fmi2ComponentEnvironment, fmi2String, fmi2Status, fmi2String, fmi2String, ...);
#define LOGGER_FORMATS 1
#define fmiOK fmi2OK
#define fmiError fmi2Error
#include "instance.h"

#define ARRAY_OF(CType) \
    fmi2Component c, const fmi2ValueReference references[], size_t count, CType values[]

static void send_message(const Instance *c, int status, const char *category, const char *text) {
    c->logger(c->environment, c->name, (fmi2Status)status, category, text);
}

const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }
const char *fmi2GetVersion(void) { return fmi2Version; }

fmi2Status fmi2SetDebugLogging(
    fmi2Component c, fmi2Boolean is_on, size_t count, const fmi2String categories[]
) {
    return set_debug_logging(c, is_on, count, categories);
}

fmi2Component fmi2Instantiate(
    fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
    const fmi2CallbackFunctions *functions, fmi2Boolean is_visible, fmi2Boolean is_logging
) {
    Logger *const logger = functions ? functions->logger : NULL;
    void *const environment = functions ? functions->componentEnvironment : NULL;
    return instantiate(name, guid, type == fmi2CoSimulation, logger, environment, is_logging, NULL);
}

void fmi2FreeInstance(fmi2Component c) { free(c); }

fmi2Status fmi2SetupExperiment(
    fmi2Component c, fmi2Boolean has_tolerance, fmi2Real tolerance, fmi2Real start,
    fmi2Boolean has_stop, fmi2Real stop
) {
    return set_up_experiment(c, has_tolerance, tolerance, start, has_stop, stop);
}

fmi2Status fmi2EnterInitializationMode(fmi2Component c) { return enter_initialization(c); }
fmi2Status fmi2ExitInitializationMode(fmi2Component c) { return exit_initialization(c); }
fmi2Status fmi2Terminate(fmi2Component c) { return terminate(c); }
fmi2Status fmi2Reset(fmi2Component c) { return reset(c); }

fmi2Status fmi2GetReal(ARRAY_OF(fmi2Real)) { GET_EACH(AS_REAL, fmi2Real); }
fmi2Status fmi2GetInteger(ARRAY_OF(fmi2Integer)) { GET_EACH(AS_INTEGER, fmi2Integer); }
fmi2Status fmi2GetBoolean(ARRAY_OF(fmi2Boolean)) { GET_EACH(AS_BOOLEAN, fmi2Boolean); }
fmi2Status fmi2GetString(ARRAY_OF(fmi2String)) { NONE_OF_TYPE; }
fmi2Status fmi2SetReal(ARRAY_OF(const fmi2Real)) { SET_EACH(AS_REAL, values[i]); }
fmi2Status fmi2SetInteger(ARRAY_OF(const fmi2Integer)) { SET_EACH(AS_INTEGER, values[i]); }
fmi2Status fmi2SetBoolean(ARRAY_OF(const fmi2Boolean)) { SET_EACH(AS_BOOLEAN, values[i] != 0); }
fmi2Status fmi2SetString(ARRAY_OF(const fmi2String)) { NONE_OF_TYPE; }

fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *state) { return get_state(c, state); }
fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate state) { return set_state(c, state); }
fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *state) { return free_state(state); }

fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate state, size_t *size) {
    *size = sizeof(Saved);
    return fmi2OK;
}

fmi2Status fmi2SerializeFMUstate(
    fmi2Component c, fmi2FMUstate state, fmi2Byte bytes[], size_t size
) {
    return serialize_state(c, state, bytes, size);
}

fmi2Status fmi2DeSerializeFMUstate(
    fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *state
) {
    return deserialize_state(c, bytes, size, state);
}

fmi2Status fmi2GetDirectionalDerivative(
    fmi2Component c, const fmi2ValueReference unknowns[], size_t n_unknowns,
    const fmi2ValueReference knowns[], size_t n_knowns, const fmi2Real seeds[], fmi2Real results[]
) {
    return directional_derivative(c, unknowns, n_unknowns, knowns, n_knowns, seeds, results);
}

/* Model Exchange */

fmi2Status fmi2EnterEventMode(fmi2Component c) { return enter_event_mode(c); }
fmi2Status fmi2EnterContinuousTimeMode(fmi2Component c) { return enter_continuous_time_mode(c); }
fmi2Status fmi2SetTime(fmi2Component c, fmi2Real time) { return set_time(c, time); }

fmi2Status fmi2NewDiscreteStates(fmi2Component c, fmi2EventInfo *info) {
    memset(info, 0, sizeof *info);
    return update_discrete_states(c, &info->valuesOfContinuousStatesChanged);
}

fmi2Status fmi2CompletedIntegratorStep(
    fmi2Component c, fmi2Boolean is_final, fmi2Boolean *needs_event, fmi2Boolean *has_ended
) {
    *has_ended = fmi2False;
    return complete_integrator_step(c, needs_event);
}

fmi2Status fmi2SetContinuousStates(fmi2Component c, const fmi2Real states[], size_t count) {
    return set_states(c, states, count);
}

fmi2Status fmi2GetContinuousStates(fmi2Component c, fmi2Real states[], size_t count) {
    return get_group(c, 0, N_STATES, states, count);
}

fmi2Status fmi2GetDerivatives(fmi2Component c, fmi2Real values[], size_t count) {
    return get_group(c, DERIVATIVES, N_STATES, values, count);
}

fmi2Status fmi2GetEventIndicators(fmi2Component c, fmi2Real values[], size_t count) {
    return get_group(c, INDICATORS, N_INDICATORS, values, count);
}

fmi2Status fmi2GetNominalsOfContinuousStates(fmi2Component c, fmi2Real values[], size_t count) {
    return get_nominals(c, values, count);
}

/* Co-Simulation */

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real size, fmi2Boolean is_final) {
    return do_step(c, time, size);
}

fmi2Status fmi2SetRealInputDerivatives(
    fmi2Component c, const fmi2ValueReference references[], size_t count,
    const fmi2Integer orders[], const fmi2Real values[]
) {
    UNSUPPORTED;
}

fmi2Status fmi2GetRealOutputDerivatives(
    fmi2Component c, const fmi2ValueReference references[], size_t count,
    const fmi2Integer orders[], fmi2Real values[]
) {
    UNSUPPORTED;
}

fmi2Status fmi2CancelStep(fmi2Component c) { UNSUPPORTED; }

/* A status that is not available is a discard. */
#define STATUS_OF(CType) fmi2Component c, const fmi2StatusKind kind, CType *value

fmi2Status fmi2GetStatus(STATUS_OF(fmi2Status)) { return fmi2Discard; }
fmi2Status fmi2GetIntegerStatus(STATUS_OF(fmi2Integer)) { return fmi2Discard; }
fmi2Status fmi2GetStringStatus(STATUS_OF(fmi2String)) { return fmi2Discard; }

fmi2Status fmi2GetRealStatus(STATUS_OF(fmi2Real)) {
    return kind == fmi2LastSuccessfulTime ? get_value(c, TIME, AS_REAL, value) : STATUS_DISCARD;
}

fmi2Status fmi2GetBooleanStatus(STATUS_OF(fmi2Boolean)) {
    *value = fmi2False;
    return kind == fmi2Terminated ? fmi2OK : fmi2Discard;
}
