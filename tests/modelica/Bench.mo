model Bench "Every example, and other ways to wire a patient, in one model that compiles once"
  import GlucoFMU.{Devices,Examples,Patients};
  import Modelica.Blocks.Sources;
  Examples.MealAndBolus MealAndBolus;
  Examples.ClosedLoop ClosedLoop;
  Examples.Exercise Exercise;

  Examples.MealAndBolus redeclared(redeclare Patients.Mvp patient);

  // The Standard Library's blocks: as an expression, as two wires that add, and two that multiply.
  Patients.Bergman standard(exercise=run.y, nFatIn=2, nSensitivityIn=2);
  Sources.Constant basal(k=standard.basalRate/60), none(k=0), fat(k=0.02), factor(k=0.9);
  Sources.Step run(height=0.3, startTime=3600);

  // The way that needed no connectors.
  Patients.Bergman bound(insulin=bound.basalRate/60, carbs=0);
equation
  connect(basal.y, standard.insulin);
  connect(none.y, standard.carbs);
  for i in 1:2 loop
    connect(fat.y, standard.fatIn[i]);
    connect(factor.y, standard.sensitivityIn[i]);
  end for;
end Bench;
