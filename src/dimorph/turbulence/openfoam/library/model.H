// k-omega SST whose Reynolds stress is 2k (b + I/3), with b from closure.C.
//
// The time scale is 1/(0.09 omega), cut by SST's limiter, so that b = -0.09 T1 is SST itself. The
// part of b along the strain becomes the eddy viscosity, which is implicit and makes all
// production. The rest does no work on the mean flow, and is an explicit stress. The closure may
// also correct the production of k, where the flow has left the wall.

#ifndef dimorphSST_model_H
#define dimorphSST_model_H

#include "turbulentTransportModel.H"
#include "kOmegaSST.H"
#include "closure.H"

namespace Foam
{
namespace RASModels
{

class dimorphSST
:
    public kOmegaSST<IncompressibleTurbulenceModel<transportModel>>
{
    typedef kOmegaSST<IncompressibleTurbulenceModel<Foam::transportModel>> SST;

    const dimorphSSTClosure* closure_;
    wordList features_;

    // The eddy viscosity over SST's
    volScalarField::Internal ratio_;

    // The part of the Reynolds stress that is normal to the strain
    volSymmTensorField extraStress_;

    // The share by which the production of k grows
    scalarField production_;

    // How often those three have been set
    label updates_;

    tmp<volScalarField> frequency(const volScalarField& S2) const;
    tmp<scalarField> shield() const;
    void setWallStress();

protected:

    using SST::correctNut;
    virtual void correctNut(const volScalarField& S2);

    virtual tmp<volScalarField::Internal> Pk(const volScalarField::Internal& G) const;

    virtual tmp<volScalarField::Internal> GbyNu
    (
        const volScalarField::Internal& GbyNu0,
        const volScalarField::Internal& F2,
        const volScalarField::Internal& S2
    ) const;

public:

    TypeName("dimorphSST");

    dimorphSST
    (
        const geometricOneField& alpha,
        const geometricOneField& rho,
        const volVectorField& U,
        const surfaceScalarField& alphaRhoPhi,
        const surfaceScalarField& phi,
        const Foam::transportModel& transport,
        const word& propertiesName = turbulenceModel::propertiesName
    );

    // The closure's inputs in each cell
    tmp<scalarField> tau(const volScalarField& S2) const;
    tmp<scalarField> feature
    (
        const word& name,
        const scalarField& tau,
        const tensorField& gradU
    ) const;

    virtual tmp<volSymmTensorField> R() const;
    virtual tmp<volSymmTensorField> devRhoReff() const;
    virtual tmp<volSymmTensorField> devRhoReff(const volVectorField& U) const;
    virtual tmp<fvVectorMatrix> divDevRhoReff(volVectorField& U) const;
    virtual tmp<fvVectorMatrix> divDevRhoReff(const volScalarField& rho, volVectorField& U) const;
};

}
}

#endif
