#include "model.H"
#include "addToRunTimeSelectionTable.H"
#include "extrapolatedCalculatedFvPatchFields.H"
#include "fvOptions.H"
#include "OSspecific.H"
#include "wallDistAddressing.H"
#include "wallFvPatch.H"

namespace Foam
{
namespace RASModels
{

typedef RASModel<IncompressibleTurbulenceModel<transportModel>> incompressibleRAS;

defineTypeNameAndDebug(dimorphSST, 0);
addToRunTimeSelectionTable(incompressibleRAS, dimorphSST, dictionary);


dimorphSST::dimorphSST
(
    const geometricOneField& alpha,
    const geometricOneField& rho,
    const volVectorField& U,
    const surfaceScalarField& alphaRhoPhi,
    const surfaceScalarField& phi,
    const Foam::transportModel& transport,
    const word& propertiesName
)
:
    SST(alpha, rho, U, alphaRhoPhi, phi, transport, propertiesName),
    closure_(&dimorphSST_closure),
    ratio_
    (
        IOobject("nutRatio", runTime_.timeName(), mesh_),
        mesh_,
        dimensionedScalar(dimless, 1)
    ),
    extraStress_
    (
        IOobject("extraStress", runTime_.timeName(), mesh_),
        mesh_,
        dimensionedSymmTensor(sqr(dimVelocity), Zero),
        extrapolatedCalculatedFvPatchField<symmTensor>::typeName
    ),
    production_(mesh_.nCells(), Zero),
    updates_(0)
{
    // Training compiles only closure.C for each candidate.
    fileName path;
    if (RASDict_.readIfPresent("closureLibrary", path))
    {
        void* library = dlOpen(path.expand(), true);
        if (!library)
        {
            FatalErrorInFunction << "Cannot load " << path << exit(FatalError);
        }
        closure_ = static_cast<const dimorphSSTClosure*>(dlSym(library, "dimorphSST_closure"));
    }

    while (const char* name = closure_->features[features_.size()])
    {
        features_.append(word(name));
    }
}


// SST caps the shear stress at a1 k. Where the closure has less eddy viscosity than SST, that takes
// more strain. A cap that came sooner would leave a stress that no longer answers to the strain.
// So this is omega, raised by that limiter, and k over it is the eddy viscosity of SST.
tmp<volScalarField> dimorphSST::frequency(const volScalarField& S2) const
{
    volScalarField strain(sqrt(S2));
    strain.primitiveFieldRef() *= min(ratio_.field(), scalar(1));
    return max(omega_, (b1_/a1_)*F23()*strain);
}


tmp<scalarField> dimorphSST::tau(const volScalarField& S2) const
{
    return 1/(0.09*frequency(S2)().primitiveField());
}


// In an attached layer, SST's k is at most 3.3 times the friction on the nearest wall. This is the
// share of k beyond 4 times that, so it is 0 there, and near 1 where the flow has separated.
tmp<scalarField> dimorphSST::shield() const
{
    auto friction = volScalarField::New("friction", mesh_, dimensionedScalar(k_.dimensions()));
    const wallDistAddressing& walls = wallDistAddressing::New(mesh_);
    for (const label wall : walls.patchIDs())
    {
        friction.ref().boundaryFieldRef()[wall] =
            nuEff(wall)*mag(U_.boundaryField()[wall].snGrad());
    }
    walls.map(friction.ref(), mapDistribute::transform());
    return max(1 - 4*friction().primitiveField()/k_.primitiveField(), scalar(0));
}


tmp<scalarField> dimorphSST::feature
(
    const word& name,
    const scalarField& tau,
    const tensorField& gradU
) const
{
    if (name == "shield")
    {
        return shield();
    }
    if (name == "vortex")
    {
        const scalarField excess(magSqr(skew(gradU)) - magSqr(dev(symm(gradU))));
        return 1 - 1/(1 + sqr(tau)*max(excess, scalar(0)));
    }
    if (name == "limited")
    {
        return max(1 - 0.09*tau*omega_.primitiveField(), scalar(0));
    }
    if (name == "viscous" || name == "low_re")
    {
        const volScalarField viscosity(nu());
        const scalarField reynolds(0.09*tau*k_.primitiveField()/viscosity.primitiveField());
        return name == "viscous" ? 1/(1 + reynolds) : 1/(1 + sqr(reynolds/100));
    }
    if (name == "near_wall")
    {
        const volScalarField reynolds(sqrt(k_)*y_/nu());
        return 1/(1 + sqr(reynolds.primitiveField()/500));
    }
    if (name == "outer")
    {
        const volScalarField blending
        (
            F1((2*alphaOmega2_)*(fvc::grad(k_) & fvc::grad(omega_))/omega_)
        );
        return 1 - blending.primitiveField();
    }
    if (name == "wall_distance")
    {
        return tmp<scalarField>::New(y_.primitiveField());
    }
    if (!mesh_.foundObject<volScalarField>(name))
    {
        const IOobject file
        (
            name, runTime_.timeName(), mesh_, IOobject::MUST_READ, IOobject::AUTO_WRITE
        );
        regIOobject::store(new volScalarField(file, mesh_));
    }
    return tmp<scalarField>::New(mesh_.lookupObject<volScalarField>(name).primitiveField());
}


void dimorphSST::correctNut(const volScalarField& S2)
{
    const tmp<volTensorField> tgradU(fvc::grad(U_));
    const tensorField& gradU = tgradU().primitiveField();
    const volScalarField rate(frequency(S2));
    const scalarField times(1/(0.09*rate.primitiveField()));

    PtrList<scalarField> fields(features_.size());
    forAll(fields, n)
    {
        fields.set(n, feature(features_[n], times, gradU).ptr());
    }

    const scalar kRatio = RASDict_.getOrDefault<scalar>("kRatio", closure_->kRatio);
    const scalar least = RASDict_.getOrDefault<scalar>("leastViscosity", closure_->leastViscosity);

    // A steady run averages the closure over the last sixteenth or so of its iterations. That damps
    // any cycle which the closure feeds, however slow, and leaves the converged flow as it is.
    const scalar first = RASDict_.getOrDefault<scalar>("closureRelaxation", 0.5);
    const bool relaxes = updates_++ && mesh_.steady();
    const scalar relaxation = relaxes ? 1/(1/first + updates_/16.0) : 1;

    // The production acts late, through k, and so needs a longer average.
    const scalar slowly = relaxes ? 1/(1/first + updates_/4.0) : 1;
    const volScalarField viscosity(nu());

    List<double> features(fields.size());
    symmTensorField& extra = extraStress_.primitiveFieldRef();
    forAll(gradU, cell)
    {
        const tensor& g = gradU[cell];  // its xy is dV/dx
        const double grad[9] =
            {g.xx(), g.yx(), g.zx(), g.xy(), g.yy(), g.zy(), g.xz(), g.yz(), g.zz()};
        forAll(fields, n)
        {
            features[n] = fields[n][cell];
        }
        double values[9];
        const scalar production = closure_->evaluate(grad, times[cell], features.cdata(), values);

        const symmTensor b(values[0], values[1], values[2], values[4], values[5], values[8]);
        const symmTensor boussinesq(-0.09*times[cell]*dev(symm(g)));
        const scalar square = magSqr(boussinesq), tiny = 1e-30;
        const scalar along = ((b && boussinesq) + tiny)/(square + tiny);
        const scalar ratio = max(kRatio*along, least);
        const symmTensor normal(kRatio*(b - along*boussinesq));

        // The explicit stress lags U by an iteration, and turns an error in U about as a rotation
        // does. With a gain of g over the implicit viscosity, that decays only if each iteration
        // takes less than 2/(1 + g^2) of the new stress. The converged flow is the same.
        const scalar implicit = ratio + viscosity[cell]/(0.09*times[cell]*k_[cell] + tiny);
        const scalar sqrGain = 4*magSqr(normal)/(sqr(implicit)*square + tiny);
        const scalar share = relaxes ? min(relaxation, first*max(2/(1 + sqrGain), 0.05)) : 1;

        ratio_[cell] += relaxation*(ratio - ratio_[cell]);
        production_[cell] += slowly*(production - production_[cell]);
        extra[cell] += share*(2*k_[cell]*normal - extra[cell]);
    }
    extraStress_.correctBoundaryConditions();
    setWallStress();

    nut_ = k_/rate;
    nut_.primitiveFieldRef() *= ratio_.field();
    nut_.correctBoundaryConditions();
    fv::options::New(mesh_).correct(nut_);
}


// The shear stress on a wall is that of the viscosity or the wall function alone.
void dimorphSST::setWallStress()
{
    for (fvPatchSymmTensorField& stress : extraStress_.boundaryFieldRef())
    {
        if (isA<wallFvPatch>(stress.patch()))
        {
            const symmTensorField normal(sqr(stress.patch().nf()));
            stress == (normal && stress)*normal;
        }
    }
}


tmp<volScalarField::Internal> dimorphSST::Pk(const volScalarField::Internal& G) const
{
    tmp<volScalarField::Internal> production(SST::Pk(G));
    production.ref().field() *= 1 + production_;
    return production;
}


// The production of omega stays in proportion to that of k, which keeps the logarithmic layer.
tmp<volScalarField::Internal> dimorphSST::GbyNu
(
    const volScalarField::Internal& GbyNu0,
    const volScalarField::Internal& F2,
    const volScalarField::Internal& S2
) const
{
    return SST::GbyNu(ratio_*GbyNu0, F2, S2);
}


tmp<volSymmTensorField> dimorphSST::R() const
{
    tmp<volSymmTensorField> stress(SST::R());
    stress.ref() += extraStress_;
    return stress;
}


tmp<volSymmTensorField> dimorphSST::devRhoReff() const
{
    return devRhoReff(U_);
}


tmp<volSymmTensorField> dimorphSST::devRhoReff(const volVectorField& U) const
{
    tmp<volSymmTensorField> stress(SST::devRhoReff(U));
    stress.ref() += extraStress_;
    return stress;
}


tmp<fvVectorMatrix> dimorphSST::divDevRhoReff(volVectorField& U) const
{
    // The gradient has a name because some builds transpose a temporary in place, and wrongly.
    const volTensorField gradU(fvc::grad(U));
    const volScalarField viscosity(nuEff());

    // The names are those of SST's terms, so a case needs no new schemes.
    return
      - fvc::div(viscosity*dev2(T(gradU)), "div((nuEff*dev2(T(grad(U)))))")
      - fvm::laplacian(viscosity, U, "laplacian(nuEff,U)")
      + fvc::div(mesh_.Sf() & linearInterpolate(extraStress_));
}


tmp<fvVectorMatrix> dimorphSST::divDevRhoReff(const volScalarField& rho, volVectorField& U) const
{
    const volTensorField gradU(fvc::grad(U));
    const volScalarField viscosity(rho*nuEff());

    return
      - fvc::div(viscosity*dev2(T(gradU)), "div(((rho*nuEff)*dev2(T(grad(U)))))")
      - fvm::laplacian(viscosity, U, "laplacian((rho*nuEff),U)")
      + fvc::div(mesh_.Sf() & linearInterpolate(rho*extraStress_));
}

}
}

// In this file, so that OpenFOAM's headers are compiled once
#include "monitor.H"
