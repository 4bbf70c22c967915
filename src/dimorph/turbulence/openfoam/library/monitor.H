// A function object that ends a steady run once its fields stand still, or once they blow up.
//
// Residuals cannot tell that: they are scaled by each component's own size, so those of a
// secondary flow that is zero never fall. It compares the fields between ever later iterations.
// It then writes its verdict to verdict.txt and, if it has points, the flow there to samples.bin,
// and that at the walls to walls.bin.

#include "fvMeshFunctionObject.H"
#include "OFstream.H"
#include "wallPolyPatch.H"

namespace Foam
{
namespace functionObjects
{

class dimorphSSTMonitor
:
    public fvMeshFunctionObject
{
    const dictionary settings_;
    const scalar tolerance_;  // on the change of U over a window; k may change ten times as much
    const label window_;  // the fewest iterations between two comparisons
    const scalar ceiling_;  // on the speed: `growth` times the largest at the start

    label iteration_ = 0, due_ = 0, stalls_ = 0, stays_ = 0;
    scalar least_ = GREAT;
    vectorField U_, lastU_, anchor_;
    scalarField k_;

    template<class Type>
    static scalar change(const Field<Type>& now, const Field<Type>& before)
    {
        return sqrt(gSum(magSqr(now - before))/(gSum(magSqr(now)) + VSMALL));
    }

    void finish(const char* verdict)
    {
        Info<< type() << ": " << verdict << " after " << iteration_ << " iterations" << endl;
        if (Pstream::master())
        {
            OFstream(time_.globalPath()/"verdict.txt")() << iteration_ << ' ' << verdict << nl;
        }
        if (settings_.found("points"))
        {
            sample();
        }
        const_cast<Time&>(time_).writeAndEnd();
    }

    // A row of doubles for each point: its cell or -1, that cell's volume, k, U, its gradient,
    // tau and the features. Rows for up to 4000 cells of the whole mesh follow. It is for runs on
    // one processor.
    void sample() const
    {
        const auto& model = lookupObject<RASModels::dimorphSST>(turbulenceModel::propertiesName);
        const volVectorField& U = model.U();
        const scalarField& k = lookupObject<volScalarField>("k").primitiveField();
        const volTensorField gradU(fvc::grad(U));
        const scalarField tau(model.tau(2*magSqr(symm(gradU))));
        PtrList<scalarField> features;
        for (const word& name : settings_.get<wordList>("features"))
        {
            features.append(model.feature(name, tau, gradU).ptr());
        }

        // A coordinate that the reference lacks is taken near the middle, and so on no face.
        const boundBox& box = mesh_.bounds();
        const vector absent(settings_.get<vector>("absent"));
        const vector middle(cmptMultiply(absent, box.min() + 0.5001*box.span()));
        const pointField points(settings_.get<List<point>>("points"));
        const labelList cells(settings_.getOrDefault<labelList>("cells", labelList()));

        std::ofstream file(time_.globalPath()/"samples.bin", std::ios::binary);
        auto put = [&file](double value) { file.write(reinterpret_cast<char*>(&value), 8); };
        auto row = [&](label found, const point& place)
        {
            const label cell = max(found, 0);
            put(found);
            put(mesh_.V()[cell]);
            put(k[cell]);
            for (scalar u : vector(U[cell] + ((place - mesh_.C()[cell]) & gradU[cell]))) put(u);
            for (scalar slope : gradU[cell].T()) put(slope);
            put(tau[cell]);
            for (const scalarField& feature : features) put(feature[cell]);
        };
        forAll(points, n)
        {
            const point place(points[n] + middle);
            row(cells.size() ? cells[n] : mesh_.findCell(place), place);
        }
        // Steps of the golden ratio fall in with no row or column of a mesh.
        const label count = mesh_.nCells(), most = 4000;
        for (label n = 0; n < min(count, most); ++n)
        {
            const label cell = count > most ? label(count*std::fmod(n*0.6180339887, 1.0)) : n;
            row(cell, mesh_.C()[cell]);
        }
        file.close();

        // A row for each face of a wall: its patch, centre and area, and the shear and pressure.
        file.open(time_.globalPath()/"walls.bin", std::ios::binary);
        const volScalarField& p = lookupObject<volScalarField>("p");
        for (const label wall : mesh_.boundaryMesh().findPatchIDs<wallPolyPatch>().sortedToc())
        {
            const fvPatch& patch = mesh_.boundary()[wall];
            const vectorField traction(-model.nuEff(wall)*U.boundaryField()[wall].snGrad());
            const vectorField shear(traction - (sqr(patch.nf()) & traction));
            forAll(patch, face)
            {
                put(wall);
                for (scalar x : patch.Cf()[face]) put(x);
                for (scalar area : patch.Sf()[face]) put(area);
                for (scalar stress : shear[face]) put(stress);
                put(p.boundaryField()[wall][face]);
            }
        }
    }

public:

    TypeName("dimorphSSTMonitor");

    dimorphSSTMonitor(const word& name, const Time& runTime, const dictionary& dict)
    :
        fvMeshFunctionObject(name, runTime, dict),
        settings_(dict),
        tolerance_(dict.getOrDefault<scalar>("tolerance", 1e-4)),
        window_(dict.getOrDefault<label>("window", 20)),
        ceiling_
        (
            dict.found("growth")
          ? dict.get<scalar>("growth")*max(mag(lookupObject<volVectorField>("U"))).value()
          : GREAT
        )
    {}

    virtual bool execute()
    {
        const vectorField& U = lookupObject<volVectorField>("U").primitiveField();
        const scalarField& k = lookupObject<volScalarField>("k").primitiveField();
        ++iteration_;
        if (!(gMax(mag(U)) < ceiling_ && gSum(k) < VGREAT))
        {
            finish("diverged");
        }
        else if (iteration_ >= due_)
        {
            // The last step counts too, since a cycle may come round to where it was.
            const scalar moved =
                due_ ? max(max(change(U, U_), 0.1*change(k, k_)), change(U, lastU_)) : GREAT;
            Info<< type() << ": the fields moved by " << moved << endl;

            // A slow drift may yet end, but a large change that does not shrink will not.
            stalls_ = moved < max(0.8*least_, 25*tolerance_) ? 0 : stalls_ + 1;
            least_ = min(least_, moved);

            // A limiter that flickers keeps a flow from standing still, but it goes nowhere.
            stays_ = due_ && change(U, anchor_) < 10*tolerance_ ? stays_ + 1 : 0;
            if (!stays_)
            {
                anchor_ = U;
            }
            if (moved < tolerance_ || (stays_ >= 8 && moved < 10*tolerance_))
            {
                finish("converged");
            }
            else if (stalls_ >= settings_.getOrDefault<label>("patience", labelMax))
            {
                finish("stalled");
            }
            U_ = U;
            k_ = k;
            due_ = iteration_ + max(window_, iteration_/8);
        }
        if (iteration_ + 1 >= due_)
        {
            lastU_ = U;
        }
        return true;
    }

    virtual bool write()
    {
        return true;
    }
};

defineTypeNameAndDebug(dimorphSSTMonitor, 0);
addToRunTimeSelectionTable(functionObject, dimorphSSTMonitor, dictionary);

}
}
