/* Runs a day of a portable FMI 2 patient, and prints its glucose. See try_portable.py.

   host BINARY GUID INSULIN CARBS GLUCOSE STATE_FILE
   It saves its state at noon in STATE_FILE. If that file exists, it goes on from that state. */

#include <stdio.h>
#include <stdlib.h>

#include "fmi2FunctionTypes.h"

#ifdef _WIN32
#include <windows.h>
#define LOAD(path) LoadLibraryA(path)
#define FIND GetProcAddress
#else
#include <dlfcn.h>
#define LOAD(path) dlopen(path, RTLD_NOW)
#define FIND dlsym
#endif

#define CALL(name, ...) ((name##TYPE *)FIND(library, #name))(__VA_ARGS__)
#define MUST(name, ...) \
    if (CALL(name, c, ##__VA_ARGS__) != fmi2OK) return fprintf(stderr, #name " failed\n")

int main(int count, char **words) {
    void *library = count == 7 ? LOAD(words[1]) : NULL;
    if (!library) return fprintf(stderr, "The binary does not load\n");
    const fmi2ValueReference doses[] = {atoi(words[3]), atoi(words[4])}, output = atoi(words[5]);
    const fmi2CallbackFunctions callbacks = {0};
    fmi2Component c = CALL(fmi2Instantiate, "a", fmi2CoSimulation, words[2], "", &callbacks, 0, 0);
    double basal, glucose, seed = 1, slope;
    MUST(fmi2EnterInitializationMode);
    MUST(fmi2ExitInitializationMode);
    MUST(fmi2GetReal, doses, 1, &basal);
    for (int step = 0; step < 288; step++) {
        if (step == 144) {
            static char bytes[1 << 20];
            fmi2FMUstate state = NULL;
            size_t size;
            FILE *file = fopen(words[6], "rb");
            if (file) {
                MUST(fmi2DeSerializeFMUstate, bytes, fread(bytes, 1, sizeof bytes, file), &state);
                MUST(fmi2SetFMUstate, state);
            } else {
                MUST(fmi2GetFMUstate, &state);
                MUST(fmi2SerializedFMUstateSize, state, &size);
                MUST(fmi2SerializeFMUstate, state, bytes, size);
                fwrite(bytes, 1, size, file = fopen(words[6], "wb"));
            }
            fclose(file);
        }
        const int eats = step % 96 == 24;
        const double rates[] = {basal * (0.5 + step % 7 / 6.0) + 0.8 * eats, 10.0 * eats};
        const fmi2ValueReference first_state = 0;
        MUST(fmi2SetReal, doses, 2, rates);
        MUST(fmi2DoStep, 300.0 * step, 300, 1);
        MUST(fmi2GetReal, &output, 1, &glucose);
        MUST(fmi2GetDirectionalDerivative, &output, 1, &first_state, 1, &seed, &slope);
        printf("%.17g %.17g\n", glucose, slope);
    }
    CALL(fmi2FreeInstance, c);
    return 0;
}
