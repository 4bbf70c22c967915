// What closure.C provides. Both files are C as well as C++.

#ifndef dimorphSST_closure_H
#define dimorphSST_closure_H

typedef struct
{
    // The gradient is stored by rows: grad[3*i + j] is dU_i/dx_j.
    // It sets b, and returns the share by which the production of k grows.
    double (*evaluate)(const double grad[9], double tau, const double features[], double b[9]);

    // Their names, and a null pointer after the last
    const char* const* features;

    // The true k over SST's, and the least eddy viscosity over SST's
    double kRatio, leastViscosity;
} dimorphSSTClosure;

extern const dimorphSSTClosure dimorphSST_closure;

#endif
